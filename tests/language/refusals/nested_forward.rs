#![allow(unused)]
use gradwright::prelude::*;

#[graph]
fn f(x: &Tensor) -> Tensor {
    let _inner = forward!(x.sum(..));
    x.tanh()
}

fn main() {}
