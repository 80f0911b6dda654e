//! The fully connected layer.

use gradwright::{Layer, Module, Param, Tensor, graph};

use crate::init::layer_default;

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
        Self {
            weight: layer_default([outputs, inputs], inputs),
            bias: Some(layer_default([outputs], inputs)),
        }
    }

    /// Removes the bias.
    #[must_use]
    pub fn no_bias(self) -> Self {
        Self { bias: None, ..self }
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
