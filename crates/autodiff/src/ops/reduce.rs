//! Rules for reductions.

use gradwright_tensor::internal::{Dims, resolve_axes};
use gradwright_tensor::{Axes, Tensor};

use super::Twins;
use crate::runtime::op::{Op, Rule, record};
use crate::runtime::samples::SampleRule;

/// Records a reduction that dropped `axes` of `x`.
#[track_caller]
fn reduction<S>(
    name: &'static str,
    x: &Tensor,
    axes: &[usize],
    y: Tensor,
    saved: S,
    rule: Rule<S>,
) -> (Tensor, Op<S>) {
    let kept = |_, axis| {
        (!axes.contains(&axis)).then(|| axis - axes.iter().filter(|&&gone| gone < axis).count())
    };
    record(name, &[x], y, SampleRule::Axis(&kept), saved, rule)
}

/// `reduced` repeated along the `axes` that it lost from `shape`.
fn spread(reduced: &Tensor, axes: &[usize], shape: &[usize]) -> Tensor {
    let mut kept = Dims::from_slice(shape);
    axes.iter().for_each(|&axis| kept[axis] = 1);
    reduced.reshape(kept).expand(shape)
}

impl Twins<'_> {
    /// Each summand gets the gradient of its sum.
    #[track_caller]
    pub fn __graph_sum(self, axes: impl Axes) -> (Tensor, Op<Dims>) {
        let (x, axes) = (self.0, resolve_axes("sum", axes, self.0.shape()));
        reduction("sum", x, &axes, x.sum(&axes[..]), axes.clone(), |axes, to| {
            let shape = to.shape(0);
            to.give(0, |grad| spread(grad, axes, shape));
        })
    }

    /// As for `sum`, divided by the number of terms.
    #[track_caller]
    pub fn __graph_mean(self, axes: impl Axes) -> (Tensor, Op<Dims>) {
        let (x, axes) = (self.0, resolve_axes("mean", axes, self.0.shape()));
        reduction("mean", x, &axes, x.mean(&axes[..]), axes.clone(), |axes, to| {
            let shape = to.shape(0);
            let terms: usize = axes.iter().map(|&axis| shape[axis]).product();
            to.give(0, |grad| spread(&(grad / terms), axes, shape));
        })
    }
}
