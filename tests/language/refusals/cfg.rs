#![allow(unused)]
use gradwright::prelude::*;

#[graph]
fn f(x: &Tensor) -> Tensor {
    #[cfg(debug_assertions)]
    let x = x.tanh();
    x.exp()
}

fn main() {}
