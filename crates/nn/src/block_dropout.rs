//! Dropping whole channels, and whole branches.

use gradwright::{Layer, Module, Tensor, graph};

use crate::Dropout;

#[track_caller]
fn dropout_for(layer: &str, p: f64) -> Dropout {
    assert!((0.0..=1.0).contains(&p), "{layer}: the probability {p} is outside 0..=1");
    Dropout::new(p)
}

/// `x` with one draw for each position on its first `axes`.
#[graph]
#[track_caller]
fn dropped_in_blocks(dropout: &Dropout, x: &Tensor, axes: usize) -> Tensor {
    if !dropout.is_active() {
        return x.clone();
    }
    let dtype = x.dtype();
    // A half would round every factor the same way.
    let ones = x.new_ones(blocks(x.shape(), axes)).to_dtype(dtype.computed());
    let dropped = x * dropout.forward(&ones);
    if dtype.is_half() { dropped.to_dtype(dtype) } else { dropped }
}

fn blocks(shape: &[usize], axes: usize) -> Vec<usize> {
    shape.iter().enumerate().map(|(axis, &size)| if axis < axes { size } else { 1 }).collect()
}

/// [`Dropout`] of whole channels of `[batch, channels, height, width]`, for each sample apart.
#[derive(Module, Clone, Debug)]
pub struct Dropout2d {
    #[module(flatten)]
    dropout: Dropout,
}

impl Dropout2d {
    /// Drops with the probability `p`, from 0 to 1.
    #[track_caller]
    pub fn new(p: f64) -> Self {
        Self { dropout: dropout_for("Dropout2d", p) }
    }
}

#[graph]
impl Layer for Dropout2d {
    type In = Tensor;
    type Output = Tensor;

    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let (dtype, shape) = (x.dtype(), x.shape());
        assert!(
            dtype.is_float() && shape.len() == 4,
            "Dropout2d: needs floats of shape [batch, channels, height, width], not {dtype} {shape:?}"
        );
        dropped_in_blocks(&self.dropout, x, 2)
    }
}

/// [`Dropout`] of whole samples, for a residual branch: `x + depth.forward(&branch)`.
///
/// It is torchvision's `StochasticDepth` in `"row"` mode, and timm's `DropPath`.
#[derive(Module, Clone, Debug)]
pub struct StochasticDepth {
    #[module(flatten)]
    dropout: Dropout,
    per_batch: bool,
}

impl StochasticDepth {
    /// Drops with the probability `p`, from 0 to 1.
    #[track_caller]
    pub fn new(p: f64) -> Self {
        Self { dropout: dropout_for("StochasticDepth", p), per_batch: false }
    }

    /// Whether one draw decides for the whole batch, as in torchvision's `"batch"` mode.
    #[must_use]
    pub fn per_batch(self, per_batch: bool) -> Self {
        Self { per_batch, ..self }
    }
}

#[graph]
impl Layer for StochasticDepth {
    type In = Tensor;
    type Output = Tensor;

    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let (dtype, shape) = (x.dtype(), x.shape());
        assert!(
            dtype.is_float() && !shape.is_empty(),
            "StochasticDepth: needs floats of shape [batch, …], not {dtype} {shape:?}"
        );
        dropped_in_blocks(&self.dropout, x, usize::from(!self.per_batch))
    }
}
