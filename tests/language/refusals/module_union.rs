#![allow(unused)]
use gradwright::prelude::*;

#[derive(Module)]
union Net {
    size: usize,
}

fn _uses(_: Tensor) {}

fn main() {}
