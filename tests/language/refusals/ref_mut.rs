#![allow(unused)]
use gradwright::prelude::*;

#[graph]
fn f(x: &Tensor) -> Tensor {
    let mut kept = Some(x.tanh());
    if let Some(ref mut h) = kept {
        *h = x.exp();
    }
    kept.unwrap()
}

fn main() {}
