#![allow(unused)]
use gradwright::prelude::*;

#[graph]
fn f(state: &mut Tensor, x: &Tensor) -> Tensor {
    *state = x.tanh();
    x.clone()
}

fn main() {}
