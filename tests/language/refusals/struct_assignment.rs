#![allow(unused)]
use gradwright::prelude::*;

struct Wrap(Tensor);

#[graph]
fn f(x: &Tensor) -> Tensor {
    let h;
    Wrap(h) = Wrap(x.tanh());
    h
}

fn main() {}
