#![allow(unused)]
use gradwright::prelude::*;

#[derive(Module)]
struct Net {
    gate: Linear,
    head: Linear,
}

#[graph(check)]
impl Net {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.head.forward(x)
    }
}

fn main() {}
