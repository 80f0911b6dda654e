//! A recurrent classifier of sequences.

use gradwright::prelude::*;

/// Maps `[batch, time, width]` to logits, from the mean of the outputs.
#[derive(Module)]
pub struct Recurrent {
    cell: LstmCell,
    head: Linear,
}

impl Recurrent {
    pub fn new(width: usize, classes: usize) -> Self {
        Self { cell: LstmCell::new(width, width), head: Linear::new(width, classes) }
    }
}

#[graph]
impl Layer for Recurrent {
    type In = Tensor;
    type Output = Tensor;

    fn forward(&self, x: &Tensor) -> Tensor {
        let mut h = self.cell.zero_state(x.size(0));
        let (mut c, mut outputs) = (h.clone(), Vec::new());
        for step in x.unbind(1) {
            (h, c) = self.cell.forward(&step, &h, &c);
            outputs.push(h.clone());
        }
        self.head.forward(&stack(&outputs, 1).mean(1))
    }
}
