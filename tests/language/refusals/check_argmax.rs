#![allow(unused)]
use gradwright::prelude::*;

#[derive(Module)]
struct Net {
    gate: Linear,
    head: Linear,
}

#[graph(check)]
impl Net {
    fn scores(&self, x: &Tensor) -> Tensor {
        self.gate.forward(x)
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        self.head.forward(x).index_select(0, &self.scores(x).argmax(1))
    }
}

fn main() {}
