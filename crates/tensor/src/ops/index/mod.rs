//! Ops that take positions from an `I64` tensor. Positions are never negative.

use crate::shape::{Axis, Dims, resolve_axis};
use crate::{DType, Tensor, cpu};

/// Panics unless `index` holds integers in `0..limit`, or `allowed`. `noun` is what they are called.
#[track_caller]
pub(crate) fn expect_below(
    op: &str,
    noun: &str,
    index: &Tensor,
    limit: usize,
    allowed: Option<i64>,
) {
    let (dtype, shape) = (index.dtype(), index.shape());
    assert!(dtype == DType::I64, "{op}: each {noun} must be i64, not {dtype} {shape:?}");
    if let Some(value) = cpu::index::first_outside(index, limit, allowed) {
        panic!("{op}: {noun} {value} is out of range 0..{limit}");
    }
}

/// Checks a 1-D `index` into an axis of `x`, and returns that axis.
#[track_caller]
fn sliced_axis(op: &str, x: &Tensor, axis: impl Axis, index: &Tensor) -> usize {
    let axis = resolve_axis(op, axis, x.shape());
    assert!(index.rank() == 1, "{op}: the index must have one axis, not shape {:?}", index.shape());
    expect_below(op, "index", index, x.shape()[axis], None);
    axis
}

impl Tensor {
    /// The slices along `axis` at the 1-D `index`, which may repeat.
    #[track_caller]
    pub fn index_select(&self, axis: impl Axis, index: &Tensor) -> Tensor {
        let axis = sliced_axis("index_select", self, axis, index);
        cpu::index::select_slices(self, axis, index).derived_from(&[self, index])
    }

    /// A copy with slice `i` of `source` added to slice `index[i]` along `axis`. Repeats add up.
    #[track_caller]
    pub fn index_add(&self, axis: impl Axis, index: &Tensor, source: &Tensor) -> Tensor {
        self.expect_float("index_add");
        self.expect_same_dtype("index_add", source);
        let axis = sliced_axis("index_add", self, axis, index);
        let mut needed = Dims::from_slice(self.shape());
        needed[axis] = index.numel();
        let (shape, given) = (self.shape(), source.shape());
        assert!(
            given == &needed[..],
            "index_add: adding to axis {axis} of {shape:?} needs a source of shape {needed:?}, not \
             {given:?}"
        );
        let mut sum = self.clone();
        cpu::index::add_slices(&mut sum, axis, index, source, 1.0, None);
        sum.derived_from(&[self, index, source])
    }

    /// One element along `axis` for each of `index`: `y[…, i, …] = x[…, index[…, i, …], …]`.
    ///
    /// `index` has the rank of this tensor, and is no larger on any other axis.
    #[track_caller]
    pub fn gather(&self, axis: impl Axis, index: &Tensor) -> Tensor {
        let (shape, picks) = (self.shape(), index.shape());
        let axis = resolve_axis("gather", axis, shape);
        let fits = picks.len() == shape.len()
            && (0..shape.len()).all(|other| other == axis || picks[other] <= shape[other]);
        assert!(
            fits,
            "gather: an index of shape {picks:?} does not fit {shape:?} beside axis {axis}"
        );
        expect_below("gather", "index", index, shape[axis], None);
        cpu::index::gather(self, axis, index).derived_from(&[self, index])
    }

    /// The rows of this `[count, dim]` table at an `index` of any shape, to which `dim` is appended.
    ///
    /// Row `padding_idx` is read like any other, but its gradient is 0.
    #[track_caller]
    pub fn embedding(&self, index: &Tensor, padding_idx: Option<usize>) -> Tensor {
        let &[count, _] = self.shape() else {
            panic!("embedding: the table must have two axes, not shape {:?}", self.shape());
        };
        if let Some(row) = padding_idx {
            assert!(row < count, "embedding: padding_idx {row} is out of range 0..{count}");
        }
        expect_below("embedding", "index", index, count, None);
        cpu::index::select_slices(self, 0, index).derived_from(&[self, index])
    }

    /// Each label as `classes` integers along a new last axis: 1 at the label, and 0 elsewhere.
    #[track_caller]
    pub fn one_hot(&self, classes: usize) -> Tensor {
        expect_below("one_hot", "label", self, classes, None);
        cpu::index::one_hot(self, classes).derived_from(&[self])
    }

    /// The row-major positions of the elements that are true or not zero, as a 1-D tensor.
    #[track_caller]
    pub fn nonzero(&self) -> Tensor {
        cpu::index::nonzero(self).derived_from(&[self])
    }
}
