#![allow(unused)]
use gradwright::prelude::*;

#[graph]
fn f(x: &Tensor) -> Tensor {
    let mut parts = vec![x.tanh(), x.exp()];
    parts.reverse();
    cat(&parts, 0)
}

fn main() {}
