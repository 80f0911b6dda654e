#![allow(unused)]
use gradwright::prelude::*;

#[graph]
fn f(x: &Tensor) -> Tensor {
    let [.., last] = [x.tanh(), x.exp()];
    last
}

fn main() {}
