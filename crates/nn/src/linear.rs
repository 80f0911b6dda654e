//! The fully connected layer.

use gradwright::{Layer, Module, Param, Tensor, graph};

use crate::init::layer_default;

/// `x · weightᵀ + bias`, over the last axis.
///
/// ```
/// # use gradwright_autodiff::*;
/// # use gradwright_nn::*;
/// let mut layer = Linear::new(2, 1).no_bias();
/// layer.weight.set(Tensor::from_vec(vec![3.0f32, 4.0], [1, 2]));
/// assert_eq!(layer.forward(&Tensor::ones([1, 2])).item::<f32>(), 7.0);
/// ```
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
