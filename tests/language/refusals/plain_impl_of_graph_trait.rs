#![allow(unused)]
use gradwright::prelude::*;

#[graph]
trait Activation {
    fn apply(&self, x: &Tensor) -> Tensor {
        x.tanh()
    }
}

impl Activation for () {
    fn apply(&self, x: &Tensor) -> Tensor {
        x.relu()
    }
}

fn main() {}
