#![allow(unused)]
use gradwright::prelude::*;

#[graph]
async fn f(x: &Tensor) -> Tensor {
    x.tanh()
}

fn main() {}
