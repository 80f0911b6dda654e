#![allow(unused)]
use gradwright::prelude::*;

#[graph]
fn f(x: Option<&Tensor>) -> Tensor {
    unsafe { x.unwrap_unchecked() }.tanh()
}

fn main() {}
