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
        let score = self.gate.forward(x).sum(..);
        if score.shape().is_empty() { self.head.forward(x) } else { x.clone() }
    }
}

fn main() {}
