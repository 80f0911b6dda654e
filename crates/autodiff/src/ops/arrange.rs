//! Rules for reversing, running sums and triangles.

use gradwright_tensor::{Axis, Tensor};

use super::{Along, Twins, along};
use crate::runtime::op::{Op, Rule, record};
use crate::runtime::samples::SampleRule;

/// Records `y` as a triangle of `x`, in which a row's fate depends on its position.
#[track_caller]
fn triangle(
    name: &'static str,
    x: &Tensor,
    y: Tensor,
    diagonal: i32,
    rule: Rule<i32>,
) -> (Tensor, Op<i32>) {
    let leading = |_, axis| (axis + 2 < x.rank()).then_some(axis);
    record(name, &[x], y, SampleRule::Axis(&leading), diagonal, rule)
}

impl Twins<'_> {
    /// Flips the gradient back.
    #[track_caller]
    pub fn __graph_flip(self, axis: impl Axis) -> (Tensor, Along<()>) {
        along("flip", self.0, self.0.flip(axis), axis.signed(), (), |&(axis, ()), to| {
            to.give(0, |grad| grad.flip(axis));
        })
    }

    /// The running sum of the gradient, from the other end.
    #[track_caller]
    pub fn __graph_cumsum(self, axis: impl Axis) -> (Tensor, Along<()>) {
        along("cumsum", self.0, self.0.cumsum(axis), axis.signed(), (), |&(axis, ()), to| {
            to.give(0, |grad| grad.flip(axis).cumsum(axis).flip(axis));
        })
    }

    /// The same triangle of the gradient.
    #[track_caller]
    pub fn __graph_tril(self, diagonal: i32) -> (Tensor, Op<i32>) {
        triangle("tril", self.0, self.0.tril(diagonal), diagonal, |&diagonal, to| {
            to.give(0, |grad| grad.tril(diagonal));
        })
    }

    /// The same triangle of the gradient.
    #[track_caller]
    pub fn __graph_triu(self, diagonal: i32) -> (Tensor, Op<i32>) {
        triangle("triu", self.0, self.0.triu(diagonal), diagonal, |&diagonal, to| {
            to.give(0, |grad| grad.triu(diagonal));
        })
    }
}
