#![allow(unused)]
use gradwright::prelude::*;

#[graph]
fn f(x: &Tensor) -> Tensor {
    let (mut a, b) = (x.tanh(), x.exp());
    let slot = &mut a;
    *slot = b;
    a
}

fn main() {}
