//! A recurrent classifier of sequences.

use gradwright::prelude::*;

/// Maps `[batch, time, width]` to logits, from the mean of the outputs.
#[derive(Module)]
pub struct Recurrent {
    lstm: Lstm,
    head: Linear,
}

impl Recurrent {
    pub fn new(width: usize, classes: usize) -> Self {
        Self { lstm: Lstm::new(width, width), head: Linear::new(width, classes) }
    }
}

#[graph]
impl Layer for Recurrent {
    type In = Tensor;
    type Output = Tensor;

    fn forward(&self, x: &Tensor) -> Tensor {
        self.head.forward(&self.lstm.forward(x).mean(1))
    }
}
