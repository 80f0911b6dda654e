//! Dropping whole channels, and whole branches.

use gradwright::{DType, Device, Layer, Mode, Module, Tensor, graph, with_device};

/// A dropout that draws once for a block of elements.
#[derive(Module, Clone, Debug)]
struct Blocks {
    p: f64,
    mode: Mode,
}

impl Blocks {
    #[track_caller]
    fn new(layer: &str, p: f64) -> Self {
        assert!((0.0..=1.0).contains(&p), "{layer}: the probability {p} is outside 0..=1");
        Self { p, mode: Mode::default() }
    }

    /// 0 or `1/(1 − p)` for each position on the first `axes` of `shape`, to broadcast over the rest.
    fn factors(&self, shape: &[usize], axes: usize, dtype: DType, device: Device) -> Tensor {
        let mut shape = shape.to_vec();
        shape[axes..].fill(1);
        let gain = if self.p < 1.0 { 1.0 / (1.0 - self.p) } else { 0.0 };
        with_device(device, || Tensor::rand(shape).ge(self.p).to_dtype(dtype) * gain)
    }
}

#[graph]
impl Blocks {
    #[track_caller]
    fn dropped(&self, x: &Tensor, axes: usize) -> Tensor {
        if self.p == 0.0 || !self.mode.is_training() {
            return x.clone();
        }
        let dtype = x.dtype();
        // A half would round every factor the same way.
        let dropped = x * self.factors(x.shape(), axes, dtype.computed(), x.device());
        if dtype.is_half() { dropped.to_dtype(dtype) } else { dropped }
    }
}

/// [`Dropout`](crate::Dropout) of whole channels of `[batch, channels, height, width]`, for each
/// sample apart.
#[derive(Module, Clone, Debug)]
pub struct Dropout2d {
    #[module(flatten)]
    blocks: Blocks,
}

impl Dropout2d {
    /// Drops with the probability `p`, from 0 to 1.
    #[track_caller]
    pub fn new(p: f64) -> Self {
        Self { blocks: Blocks::new("Dropout2d", p) }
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
        self.blocks.dropped(x, 2)
    }
}

/// [`Dropout`](crate::Dropout) of whole samples, for a residual branch:
/// `x + depth.forward(&branch)`.
///
/// It is torchvision's `StochasticDepth` in `"row"` mode, and timm's `DropPath`.
#[derive(Module, Clone, Debug)]
pub struct StochasticDepth {
    #[module(flatten)]
    blocks: Blocks,
    per_batch: bool,
}

impl StochasticDepth {
    /// Drops with the probability `p`, from 0 to 1.
    #[track_caller]
    pub fn new(p: f64) -> Self {
        Self { blocks: Blocks::new("StochasticDepth", p), per_batch: false }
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
        self.blocks.dropped(x, usize::from(!self.per_batch))
    }
}
