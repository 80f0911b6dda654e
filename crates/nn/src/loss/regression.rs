//! Losses on the difference between a prediction and a target of the same shape.

use gradwright::{Reduction, Tensor, graph};

use super::{expect_alike, reduce, widened};

/// The mean squared error over all elements.
#[graph]
#[track_caller]
pub fn mse(prediction: &Tensor, target: &Tensor) -> Tensor {
    Mse::new().loss(prediction, target)
}

/// The squared error of each element.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mse {
    reduction: Reduction,
}

impl Mse {
    /// The mean over all elements.
    pub fn new() -> Self {
        Self::default()
    }

    /// How the elements' terms are combined.
    #[must_use]
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction }
    }
}

#[graph]
impl Mse {
    /// The loss. Both arguments take a gradient.
    #[track_caller]
    pub fn loss(&self, prediction: &Tensor, target: &Tensor) -> Tensor {
        expect_alike("mse", prediction, target);
        match self.reduction {
            Reduction::Mean => prediction.fused_mse(target, target.numel()),
            other => reduce((widened(prediction) - target).pow(2), other),
        }
    }
}

/// The mean absolute error over all elements.
#[graph]
#[track_caller]
pub fn l1(prediction: &Tensor, target: &Tensor) -> Tensor {
    L1::new().loss(prediction, target)
}

/// The absolute error of each element. Its derivative at 0 is 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct L1 {
    reduction: Reduction,
}

impl L1 {
    /// The mean over all elements.
    pub fn new() -> Self {
        Self::default()
    }

    /// How the elements' terms are combined.
    #[must_use]
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction }
    }
}

#[graph]
impl L1 {
    /// The loss. Both arguments take a gradient.
    #[track_caller]
    pub fn loss(&self, prediction: &Tensor, target: &Tensor) -> Tensor {
        expect_alike("l1", prediction, target);
        reduce((widened(prediction) - target).abs(), self.reduction)
    }
}

/// The mean [`Huber`] loss over all elements.
#[graph]
#[track_caller]
pub fn huber(prediction: &Tensor, target: &Tensor, delta: f64) -> Tensor {
    Huber::new().delta(delta).loss(prediction, target)
}

/// For each element's error `d`: `d²/2` up to `|d| = delta`, and `delta·(|d| - delta/2)` beyond.
#[derive(Clone, Copy, Debug)]
pub struct Huber {
    reduction: Reduction,
    delta: f64,
}

impl Default for Huber {
    fn default() -> Self {
        Self { reduction: Reduction::Mean, delta: 1.0 }
    }
}

impl Huber {
    /// The mean over all elements, with `delta` 1.
    pub fn new() -> Self {
        Self::default()
    }

    /// The error at which the loss turns from quadratic to linear.
    #[must_use]
    #[track_caller]
    pub fn delta(self, delta: f64) -> Self {
        assert!(delta > 0.0, "huber: delta must be above 0, not {delta}");
        Self { delta, ..self }
    }

    /// How the elements' terms are combined.
    #[must_use]
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }
}

#[graph]
impl Huber {
    /// The loss. Both arguments take a gradient.
    #[track_caller]
    pub fn loss(&self, prediction: &Tensor, target: &Tensor) -> Tensor {
        expect_alike("huber", prediction, target);
        reduce(huber_terms(&widened(prediction), target, self.delta), self.reduction)
    }
}

#[graph(fuse)]
#[track_caller]
fn huber_terms(prediction: &Tensor, target: &Tensor, delta: f64) -> Tensor {
    let error = prediction - target;
    // The loss is the maximum of `s·(d - s/2)` over `|s| ≤ delta`, so its derivative is the
    // maximising `s`, and none flows through `s` itself.
    let slope = error.detach().clamp(-delta, delta);
    (error - &slope * 0.5) * &slope
}
