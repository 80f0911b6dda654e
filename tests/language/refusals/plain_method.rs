#![allow(unused)]
use gradwright::prelude::*;

#[derive(Module)]
struct Net {
    gate: Linear,
    head: Linear,
}

impl Net {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.head.forward(x)
    }
}

#[graph]
fn f(net: &Net, x: &Tensor) -> Tensor {
    net.forward(x)
}

fn main() {}
