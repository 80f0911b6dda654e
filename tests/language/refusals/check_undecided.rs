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
        elsewhere(self, x)
    }
}

#[graph]
fn elsewhere(net: &Net, x: &Tensor) -> Tensor {
    net.head.forward(&net.gate.forward(x))
}

fn main() {}
