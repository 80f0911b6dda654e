#![allow(unused)]
use gradwright::prelude::*;

#[graph]
fn f(x: &Tensor) -> Tensor {
    x.tanh().contiguous()
}

fn main() {}
