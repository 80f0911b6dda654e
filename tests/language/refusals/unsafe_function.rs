#![allow(unused)]
use gradwright::prelude::*;

#[graph]
unsafe fn f(x: &Tensor) -> Tensor {
    x.tanh()
}

fn main() {}
