#![allow(unused)]
use gradwright::prelude::*;

#[graph]
fn f(parts: &[Tensor], at: usize) -> Tensor {
    let mut all = vec![parts.iter()];
    all[at].next().unwrap().tanh()
}

fn main() {}
