#![allow(unused)]
use gradwright::prelude::*;

#[graph]
fn f(first: bool, x: &Tensor) -> Tensor {
    let ((true, h, _) | (false, _, h)) = (first, x.tanh(), x.exp());
    h
}

fn main() {}
