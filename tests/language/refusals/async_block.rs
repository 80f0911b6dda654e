#![allow(unused)]
use gradwright::prelude::*;

#[graph]
fn f(x: &Tensor) -> Tensor {
    let _later = async { 1 };
    x.tanh()
}

fn main() {}
