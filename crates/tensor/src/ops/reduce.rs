//! Reductions over axes.

use crate::shape::{Axes, Dims, resolve_axes};
use crate::{Tensor, cpu};

impl Tensor {
    /// The sum over `axes`, which are dropped. `x.sum(..)` sums everything.
    #[track_caller]
    pub fn sum(&self, axes: impl Axes) -> Tensor {
        self.expect_float("sum");
        let axes = resolve_axes("sum", axes, self.shape());
        let sizes = || self.shape().iter().copied().enumerate();
        let kept: Dims =
            sizes().map(|(i, size)| if axes.contains(&i) { 1 } else { size }).collect();
        let dropped: Dims = sizes().filter(|(i, _)| !axes.contains(i)).map(|(_, n)| n).collect();
        cpu::reduce::sum_to(self, &kept).reshape(dropped).derived_from(&[self])
    }

    /// The mean over `axes`, which are dropped. `x.mean(..)` averages everything.
    #[track_caller]
    pub fn mean(&self, axes: impl Axes) -> Tensor {
        self.expect_float("mean");
        let axes = resolve_axes("mean", axes, self.shape());
        self.sum(&axes[..]) / axes.iter().map(|&axis| self.shape()[axis]).product::<usize>()
    }
}

/// Undoes a broadcast from `shape` by summing. Returns `x` itself if it has that shape.
pub fn sum_to(x: &Tensor, shape: &[usize]) -> Tensor {
    if x.shape() == shape { x.clone() } else { cpu::reduce::sum_to(x, shape) }
}
