//! Rules for joining tensors.

use std::borrow::Borrow;

use gradwright_tensor::internal::resolve_axis;
use gradwright_tensor::{Axis, Tensor};

use super::Twins;
use crate::runtime::op::{Argument, Listed, Op, record};
use crate::runtime::samples::SampleRule;

/// Joins tensors end to end along an axis.
#[track_caller]
pub fn cat<T: Borrow<Tensor>>(parts: &[T], axis: impl Axis) -> Tensor {
    gradwright_tensor::cat(parts, axis)
}

#[doc(hidden)]
#[allow(non_camel_case_types)]
pub enum cat {}

impl cat {
    /// Each part gets its slice of the gradient.
    #[track_caller]
    pub fn __graph<T: Borrow<Tensor>>(parts: &[T], axis: impl Axis) -> (Tensor, Listed<usize, 0>) {
        let y = cat(parts, axis);
        let axis = resolve_axis("cat", axis, y.shape());
        let parts: Vec<&dyn Argument> = parts.iter().map(|part| part.borrow() as _).collect();
        let (y, op) = record("cat", &parts, y, SampleRule::Elementwise, axis, |&axis, to| {
            let mut start = 0;
            for input in 0..to.edges.len() {
                let length = to.shape(input)[axis];
                to.give(input, |grad| grad.narrow(axis, start, length));
                start += length;
            }
        });
        (y, Listed(op))
    }
}

/// Joins tensors of one shape along a new axis, which is `axis` of the result.
#[track_caller]
pub fn stack<T: Borrow<Tensor>>(parts: &[T], axis: impl Axis) -> Tensor {
    gradwright_tensor::stack(parts, axis)
}

#[doc(hidden)]
#[allow(non_camel_case_types)]
pub enum stack {}

impl stack {
    /// Each part gets its slice of the gradient.
    #[track_caller]
    pub fn __graph<T: Borrow<Tensor>>(parts: &[T], axis: impl Axis) -> (Tensor, Listed<usize, 0>) {
        let y = stack(parts, axis);
        let axis = resolve_axis("stack", axis, y.shape());
        let parts: Vec<&dyn Argument> = parts.iter().map(|part| part.borrow() as _).collect();
        let moved = |_, from| Some(from + usize::from(from >= axis));
        let (y, op) = record("stack", &parts, y, SampleRule::Axis(&moved), axis, |&axis, to| {
            for input in 0..to.edges.len() {
                to.give(input, |grad| grad.select(axis, input));
            }
        });
        (y, Listed(op))
    }
}

impl Twins<'_> {
    /// Drops the padding's part of the gradient.
    #[track_caller]
    pub fn __graph_pad(
        self,
        axis: impl Axis,
        before: usize,
        after: usize,
        value: f64,
    ) -> (Tensor, Op<(usize, usize)>) {
        let (x, y) = (self.0, self.0.pad(axis, before, after, value));
        let saved = (resolve_axis("pad", axis, x.shape()), before);
        record("pad", &[x], y, SampleRule::Elementwise, saved, |&(axis, before), to| {
            let length = to.shape(0)[axis];
            to.give(0, |grad| grad.narrow(axis, before, length));
        })
    }
}
