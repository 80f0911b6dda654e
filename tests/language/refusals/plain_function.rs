#![allow(unused)]
use gradwright::prelude::*;

fn swish(x: &Tensor) -> Tensor {
    x * x.sigmoid()
}

#[graph]
fn f(x: &Tensor) -> Tensor {
    swish(x) * 2.0
}

fn main() {}
