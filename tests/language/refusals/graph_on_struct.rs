#![allow(unused)]
use gradwright::prelude::*;

#[graph]
struct Net {
    head: Linear,
}

fn main() {}
