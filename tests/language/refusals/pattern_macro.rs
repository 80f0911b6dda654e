#![allow(unused)]
use gradwright::prelude::*;

macro_rules! name {
    ($name:ident) => {
        $name
    };
}

#[graph]
fn f(x: &Tensor) -> Tensor {
    let name!(h) = x.tanh();
    h
}

fn main() {}
