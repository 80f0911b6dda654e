#![allow(unused)]
use gradwright::prelude::*;

#[graph(check)]
fn f(x: &Tensor) -> Tensor {
    x.tanh()
}

fn main() {}
