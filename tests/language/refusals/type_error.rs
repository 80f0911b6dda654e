#![allow(unused)]
use gradwright::prelude::*;

#[graph]
fn f(x: &Tensor) -> Tensor {
    let h: usize = x.tanh();
    x * h
}

fn main() {}
