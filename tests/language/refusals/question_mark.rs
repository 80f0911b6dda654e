#![allow(unused)]
use gradwright::prelude::*;

#[graph]
fn f(x: Option<&Tensor>) -> Option<Tensor> {
    Some(x?.tanh())
}

#[graph]
fn caller(x: &Tensor) -> Tensor {
    f(Some(x)).unwrap()
}

fn main() {}
