#![allow(unused)]
use gradwright::prelude::*;

struct Net {
    head: Linear,
}

fn main() {
    Grads::new(&Net { head: Linear::new(1, 1) });
}
