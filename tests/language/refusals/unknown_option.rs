#![allow(unused)]
use gradwright::prelude::*;

#[graph(fast)]
fn f(x: &Tensor) -> Tensor {
    x.tanh()
}

fn main() {}
