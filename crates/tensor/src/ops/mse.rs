//! The squared error as one op, because the fixed cost of three shows in a small model's step.

use crate::Tensor;
use crate::cpu::update::sum_of_squares;

impl Tensor {
    /// `Σ (self - target)² / divisor`, behind `nn::Mse`, which is the one public spelling.
    #[doc(hidden)]
    #[track_caller]
    pub fn fused_mse(&self, target: &Tensor, divisor: usize) -> Tensor {
        mse(self, target, divisor).0
    }
}

/// The loss, and the differences.
#[track_caller]
pub fn mse(x: &Tensor, target: &Tensor, divisor: usize) -> (Tensor, Tensor) {
    let differences = x - target;
    let loss = Tensor::full([], sum_of_squares(&differences) / divisor as f64, x.dtype());
    (loss.derived_from(&[x, target]), differences)
}
