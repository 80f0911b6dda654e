#![allow(unused)]
use gradwright::prelude::*;

#[derive(Module)]
struct Net {
    #[module(frozen)]
    head: Linear,
}

fn main() {}
