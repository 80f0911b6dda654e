#![allow(unused)]
use gradwright::prelude::*;

macro_rules! square {
    ($x:expr) => {
        $x * $x
    };
}

#[graph]
fn f(x: &Tensor) -> Tensor {
    square!(x)
}

fn main() {}
