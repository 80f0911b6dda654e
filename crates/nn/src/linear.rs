//! The fully connected layer.

use gradwright::{Layer, Module, Param, Tensor, graph};

/// `x · weightᵀ + bias`, over the last axis.
#[derive(Module, Clone, Debug)]
#[non_exhaustive]
pub struct Linear {
    /// Of shape `[outputs, inputs]`.
    pub weight: Param,
    /// Of shape `[outputs]`.
    pub bias: Option<Param>,
}

impl Linear {
    /// A layer with a bias. Both start uniform in `±1/√inputs`.
    pub fn new(inputs: usize, outputs: usize) -> Self {
        let bound = (inputs.max(1) as f64).powf(-0.5);
        let uniform = |shape: &[usize]| Param::new((Tensor::rand(shape) * 2.0 - 1.0) * bound);
        Self { weight: uniform(&[outputs, inputs]), bias: Some(uniform(&[outputs])) }
    }
}

#[graph]
impl Layer for Linear {
    type In = Tensor;
    type Output = Tensor;

    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        x.linear(&self.weight, self.bias.as_deref())
    }
}
