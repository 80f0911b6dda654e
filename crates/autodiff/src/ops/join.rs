//! Rules for joining tensors.

use std::borrow::Borrow;

pub use gradwright_tensor::cat;
use gradwright_tensor::internal::resolve_axis;
use gradwright_tensor::{Axis, Tensor};

use crate::runtime::op::{Argument, Listed, record};
use crate::runtime::samples::SampleRule;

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
