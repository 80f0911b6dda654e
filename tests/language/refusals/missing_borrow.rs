#![allow(unused)]
use gradwright::prelude::*;

#[graph]
fn f(layer: &Linear, x: &Tensor) -> Tensor {
    layer.forward(x.tanh())
}

fn main() {}
