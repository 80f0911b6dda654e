//! Softmax, normalisations and the fused losses.

mod calls;
pub(crate) mod head;

use crate::Tensor;
use crate::fused::{Call, Labels};
use crate::shape::{Axis, Shape};

/// How a loss combines its terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Their mean.
    #[default]
    Mean,
    /// Their sum.
    Sum,
    /// Not at all, so the samples stay apart.
    None,
}

impl Tensor {
    /// `exp(x) / Σ exp(x)` along `axis`. A row of only −∞ gives NaN.
    #[track_caller]
    pub fn softmax(&self, axis: impl Axis) -> Tensor {
        Call::softmax(self, axis).run()
    }

    /// The logarithm of [`softmax`](Self::softmax), accurate also where that rounds to 0.
    #[track_caller]
    pub fn log_softmax(&self, axis: impl Axis) -> Tensor {
        Call::log_softmax(self, axis).run()
    }

    /// `x / max(‖x‖₂, eps)` along `axis`.
    #[track_caller]
    pub fn normalize(&self, axis: impl Axis, eps: f64) -> Tensor {
        Call::normalize(self, axis, eps).run()
    }

    /// `(x - mean) / √(variance + eps) · weight + bias` over the trailing axes, with the biased
    /// variance. Those axes, `weight` and `bias` all have `shape`.
    #[track_caller]
    pub fn layer_norm(
        &self,
        shape: impl Shape,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> Tensor {
        Call::trailing_norm(self, shape.sizes(), true, [weight, bias], eps).run()
    }

    /// `x / √(mean(x²) + eps) · weight` over the trailing axes. They and `weight` have `shape`.
    #[track_caller]
    pub fn rms_norm(&self, shape: impl Shape, weight: Option<&Tensor>, eps: f64) -> Tensor {
        Call::trailing_norm(self, shape.sizes(), false, [weight, None], eps).run()
    }

    /// Standardises each of `groups` runs of adjacent channels, within each sample of
    /// `[samples, channels, …]`. `weight` and `bias` have one value for each channel.
    #[track_caller]
    pub fn group_norm(
        &self,
        groups: usize,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> Tensor {
        Call::group_norm(self, groups, [weight, bias], eps).run()
    }

    /// Standardises each channel of `[samples, channels, …]` over the whole batch, with the biased
    /// variance. `weight` and `bias` have one value for each channel.
    ///
    /// Also returns each channel's mean and **unbiased** variance, for running averages. They have
    /// gradients, so detach them for a buffer.
    #[track_caller]
    pub fn batch_norm(
        &self,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> (Tensor, Tensor, Tensor) {
        Call::batch_norm(self, [weight, bias], eps).run_with_statistics()
    }

    /// Like [`batch_norm`](Self::batch_norm), with a given `mean` and `variance` for each channel.
    #[track_caller]
    pub fn batch_norm_with(
        &self,
        mean: &Tensor,
        variance: &Tensor,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> Tensor {
        Call::batch_norm_with(self, [mean, variance], [weight, bias], eps).run()
    }

    /// The op behind `nn::CrossEntropy`, which documents it and is the one public spelling.
    #[doc(hidden)]
    #[track_caller]
    pub fn fused_cross_entropy(
        &self,
        target: &Tensor,
        weight: Option<&Tensor>,
        ignore_index: i64,
        smoothing: f64,
        reduction: Reduction,
    ) -> Tensor {
        Call::cross_entropy(self, target, weight, Labels { ignore_index, smoothing }, reduction)
            .run()
    }

    /// `Σ (self - target)² / divisor`, behind `nn::Mse`. It is one op because the fixed cost of three
    /// shows in a small model's step.
    #[doc(hidden)]
    #[track_caller]
    pub fn fused_mse(&self, target: &Tensor, divisor: usize) -> Tensor {
        Call::mse(self, target, divisor).run()
    }
}
