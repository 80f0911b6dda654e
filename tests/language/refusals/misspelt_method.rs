#![allow(unused)]
use gradwright::prelude::*;

#[graph]
fn f(x: &Tensor) -> Tensor {
    x.tanh().rleu().exp() * 2.0
}

fn main() {}
