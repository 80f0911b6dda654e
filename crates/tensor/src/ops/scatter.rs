//! Adding elements at positions, and the checks of the ops that read or write by several of them.

use std::borrow::Cow;
use std::ops::Range;

use super::index::Positions;
use crate::device::faults::refuse_any;
use crate::precision::{into_dtype, promoted, wide};
use crate::shape::{Axis, resolve_axis};
use crate::{DType, Device, Operand, Tensor};

/// Integers are added up in three digits of this base, whose sums `f64` holds exactly.
const BASE: i64 = 1 << 22;

/// Checks an `index` that writes a source of shape `source` into `x`, and returns the axis.
#[track_caller]
pub fn expect_scatter(
    op: &'static str,
    x: &Tensor,
    axis: i64,
    index: &Tensor,
    source: &[usize],
) -> usize {
    let (shape, picks) = (x.shape(), index.shape());
    let axis = resolve_axis(op, axis, shape);
    let fits = picks.len() == shape.len()
        && (0..shape.len()).all(|other| other == axis || picks[other] <= shape[other]);
    assert!(fits, "{op}: an index of shape {picks:?} does not fit {shape:?} beside axis {axis}");
    assert!(
        source.len() == picks.len() && source.iter().zip(picks).all(|(has, needs)| has >= needs),
        "{op}: a source of shape {source:?} does not cover an index of shape {picks:?}"
    );
    Positions { op, noun: "index", x, index }.expect_below(shape[axis], None);
    axis
}

/// Refuses any position for `x` that is outside `range`. On a device, the next wait does.
#[track_caller]
pub fn expect_positions(op: &'static str, x: &Tensor, index: &Tensor, range: Range<i64>) {
    if !index.is_on_host() {
        x.expect_beside(op, index);
    }
    let outside = index.lt(range.start).logical_or(&index.ge(range.end));
    refuse_any(&outside, index, move |at| format!("{op}: index {at} is out of range {range:?}"));
}

/// `values` as a tensor, after a check that they can be elements of `x`.
#[track_caller]
pub fn elements_for<'a>(op: &str, x: &Tensor, values: &'a dyn Operand) -> Cow<'a, Tensor> {
    let values = values.value().as_elements(op, x);
    Device::for_op(op, &[x, &values]);
    values
}

impl Tensor {
    /// A copy with each element of `source` added where `gather` would read it:
    /// `y[…, index[…, i, …], …] += source[…, i, …]`. Repeats add up.
    ///
    /// `index` is no larger than `source`, nor than this tensor on any other axis.
    #[track_caller]
    pub fn scatter_add(&self, axis: impl Axis, index: &Tensor, source: &Tensor) -> Tensor {
        self.expect_alike("scatter_add", source);
        let axis = expect_scatter("scatter_add", self, axis.signed(), index, source.shape());
        let mut covered = source.layout.clone();
        covered.shape.copy_from_slice(index.shape());
        let (terms, at) = (source.view(covered), index.on(self.device()));
        let added = |total, terms: &Tensor| {
            self.backend().scatter_add(total, self.shape(), axis, &at, terms)
        };
        match self.dtype() {
            DType::Bool => self.logical_or(&added(None, &terms.to_dtype(DType::F32)).ne(0)),
            DType::I64 => {
                let high = terms.floor_divide(BASE);
                let digits = [high.floor_divide(BASE), high.remainder(BASE), terms.remainder(BASE)];
                let [high, middle, low] = digits
                    .map(|digit| into_dtype(added(None, &digit.to_dtype(DType::F64)), DType::I64));
                (high * BASE + middle) * BASE + low + self
            }
            _ => {
                let sum = added(Some(wide(self).into_owned()), &wide(&terms));
                into_dtype(sum, promoted(&[self, source]))
            }
        }
        .derived_from(&[self, index, source])
    }
}
