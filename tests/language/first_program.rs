//! The order of a backward pass, before any data.

use gradwright::prelude::*;

#[derive(Module, Clone)]
struct Net {
    trunk: Linear,
    blocks: Vec<Linear>,
    head: Linear,
}

#[graph]
impl Net {
    fn forward(&self, x: &Tensor) -> Tensor {
        let mut h = self.trunk.forward(x).tanh();
        for block in &self.blocks {
            h = block.forward(&h).tanh() + &h;
        }
        self.head.forward(&h)
    }
}

#[test]
fn explain() {
    println!("{}", explain!(|net: &Net, x: &Tensor| net.forward(x)));
}
