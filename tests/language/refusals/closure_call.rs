#![allow(unused)]
use gradwright::prelude::*;

#[graph]
fn f(x: &Tensor) -> Tensor {
    let square = |t: &Tensor| t * t;
    square(x)
}

fn main() {}
