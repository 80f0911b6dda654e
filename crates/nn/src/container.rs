//! Layers that arrange other layers, or axes.

use gradwright::{DynLayer, Layer, Module, Tensor, graph};

/// Layers applied one after another. Their parameters are named by position: `0.weight`.
///
/// ```
/// # use gradwright_autodiff::*;
/// # use gradwright_nn::*;
/// let net = Sequential::new().then(Linear::new(4, 8)).then(Relu).then(Linear::new(8, 2));
/// assert_eq!(net.forward(&Tensor::zeros([5, 4])).shape(), [5, 2]);
/// assert_eq!(net.param("2.weight").shape(), [2, 8]);
/// ```
#[derive(Module, Clone, Debug, Default)]
#[non_exhaustive]
pub struct Sequential {
    /// The layers, in the order in which they run.
    #[module(flatten)]
    pub layers: Vec<DynLayer>,
}

impl Sequential {
    /// No layers yet, which is the identity.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a layer.
    #[must_use]
    pub fn then(
        mut self,
        layer: impl Layer<In = Tensor, Output = Tensor> + Clone + Send + Sync + 'static,
    ) -> Self {
        self.layers.push(DynLayer::new(layer));
        self
    }
}

#[graph]
impl Layer for Sequential {
    type In = Tensor;
    type Output = Tensor;

    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let mut h = x.clone();
        for layer in &self.layers {
            h = layer.forward(&h);
        }
        h
    }
}

/// Returns its input.
#[derive(Module, Clone, Copy, Debug, Default)]
pub struct Identity;

#[graph]
impl Layer for Identity {
    type In = Tensor;
    type Output = Tensor;

    fn forward(&self, x: &Tensor) -> Tensor {
        x.clone()
    }
}

/// Joins all axes but the first: `[N, C, H, W]` becomes `[N, C·H·W]`.
#[derive(Module, Clone, Copy, Debug, Default)]
pub struct Flatten;

#[graph]
impl Layer for Flatten {
    type In = Tensor;
    type Output = Tensor;

    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let shape = x.shape();
        assert!(shape.len() >= 2, "Flatten: needs at least 2 axes, but the shape is {shape:?}");
        x.reshape([shape[0], shape[1..].iter().product()])
    }
}
