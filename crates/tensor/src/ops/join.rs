//! Joining tensors, and cutting them apart.

use std::borrow::Borrow;

use crate::layout::Layout;
use crate::precision::promoted;
use crate::shape::{Axis, Dims, resolve_axis, resolve_new_axis};
use crate::{Tensor, copy};

/// Joins tensors end to end along an axis.
#[track_caller]
pub fn cat<T: Borrow<Tensor>>(parts: &[T], axis: impl Axis) -> Tensor {
    let parts: Vec<&Tensor> = parts.iter().map(Borrow::borrow).collect();
    join(&parts, axis.signed())
}

#[track_caller]
fn join(parts: &[&Tensor], axis: i64) -> Tensor {
    let Some(first) = parts.first() else { panic!("cat: needs at least one tensor") };
    let axis = resolve_axis("cat", axis, first.shape());
    let mut shape = Dims::from_slice(first.shape());
    for part in &parts[1..] {
        first.expect_alike("cat", part);
        let (a, b) = (first.shape(), part.shape());
        let fits = a.len() == b.len() && (0..a.len()).all(|i| i == axis || a[i] == b[i]);
        assert!(fits, "cat: shapes {a:?} and {b:?} differ outside axis {axis}");
        shape[axis] = shape[axis].saturating_add(b[axis]);
    }
    if !parts.iter().any(|part| is_channels_last(part)) {
        return copy::cat(parts, axis, &shape, promoted(parts)).derived_from(parts);
    }
    let order = [0, 2, 3, 1];
    let moved: Vec<Tensor> =
        parts.iter().map(|part| part.view(part.layout.permuted(&order))).collect();
    let axis = order.iter().position(|&from| from == axis).expect("the rank is 4");
    let joined = copy::cat(
        &moved.iter().collect::<Vec<_>>(),
        axis,
        &order.map(|i| shape[i]),
        promoted(parts),
    );
    joined.view(joined.layout.unpermuted(&order)).derived_from(parts)
}

/// Whether `x` lies as a convolution leaves it. Joining or padding such images keeps that layout.
fn is_channels_last(x: &Tensor) -> bool {
    let (shape, strides) = (x.shape(), &x.layout.strides);
    x.rank() == 4 && shape[1] > 1 && strides[1] == 1 && strides[3] > 1 && !x.layout.is_row_major()
}

/// Joins tensors of one shape along a new axis, which is `axis` of the result.
#[track_caller]
pub fn stack<T: Borrow<Tensor>>(parts: &[T], axis: impl Axis) -> Tensor {
    let parts: Vec<&Tensor> = parts.iter().map(Borrow::borrow).collect();
    join_on_new_axis(&parts, axis.signed())
}

#[track_caller]
fn join_on_new_axis(parts: &[&Tensor], axis: i64) -> Tensor {
    let Some(first) = parts.first() else { panic!("stack: needs at least one tensor") };
    let axis = resolve_new_axis("stack", axis, first.shape());
    let mut slices = Vec::with_capacity(parts.len());
    for part in parts {
        first.expect_alike("stack", part);
        let (a, b) = (first.shape(), part.shape());
        assert!(a == b, "stack: shapes {a:?} and {b:?} differ");
        slices.push(part.unsqueeze(axis));
    }
    cat(&slices, axis)
}

impl Tensor {
    /// An axis lengthened by `before` and `after` positions that hold `value`.
    #[track_caller]
    pub fn pad(&self, axis: impl Axis, before: usize, after: usize, value: f64) -> Tensor {
        let axis = resolve_axis("pad", axis, self.shape());
        self.dtype().expect_in_range("pad", value);
        let mut shape = Dims::from_slice(self.shape());
        shape[axis] = shape[axis].saturating_add(before).saturating_add(after);
        Layout::expect_countable(&shape);
        let filler = self.new_full([], value);
        let [before, after] = [before, after].map(|length| {
            shape[axis] = length;
            filler.expand(&shape)
        });
        join(&[&before, self, &after], axis as i64)
    }

    /// Cuts an axis into pieces of `size`; the last may be shorter. Nothing is copied.
    #[track_caller]
    pub fn split(&self, size: usize, axis: impl Axis) -> Vec<Tensor> {
        assert!(size > 0, "split: the size of a piece must be at least 1");
        let length = self.shape()[resolve_axis("split", axis, self.shape())];
        let sizes: Vec<usize> = (0..length).step_by(size).map(|at| size.min(length - at)).collect();
        self.split_sizes(&sizes, axis)
    }

    /// Every slice along an axis, without that axis: the inverse of `stack`. Nothing is copied.
    #[track_caller]
    pub fn unbind(&self, axis: impl Axis) -> Vec<Tensor> {
        let axis = resolve_axis("unbind", axis, self.shape());
        let mut slices = Vec::with_capacity(self.shape()[axis]);
        for position in 0..self.shape()[axis] {
            slices.push(self.select(axis, position));
        }
        slices
    }

    /// Cuts an axis into pieces of the given sizes. Nothing is copied.
    #[track_caller]
    pub fn split_sizes(&self, sizes: &[usize], axis: impl Axis) -> Vec<Tensor> {
        let shape = self.shape();
        let axis = resolve_axis("split", axis, shape);
        assert!(
            sizes.iter().copied().try_fold(0, usize::checked_add) == Some(shape[axis]),
            "split: sizes {sizes:?} do not add up to axis {axis} of shape {shape:?}"
        );
        let (mut pieces, mut start) = (Vec::with_capacity(sizes.len()), 0);
        for &size in sizes {
            pieces.push(self.narrow(axis, start, size));
            start += size;
        }
        pieces
    }
}

impl Tensor {
    /// Writes `source` over the slices from `start` on along `axis`, in place unless the elements are
    /// shared. It has no backward.
    #[doc(hidden)]
    #[track_caller]
    pub fn overwrite(&mut self, axis: usize, start: usize, source: &Tensor) {
        self.expect_alike("overwrite", source);
        let (shape, given) = (self.shape(), source.shape());
        let fits = |(at, (&own, &other)): (usize, (&usize, &usize))| {
            if at == axis { start + other <= own } else { other == own }
        };
        assert!(
            axis < shape.len()
                && shape.len() == given.len()
                && shape.iter().zip(given).enumerate().all(fits),
            "overwrite: shape {given:?} does not fit into {shape:?} from {start} along axis {axis}"
        );
        self.make_writable();
        let part = self.layout.narrowed(axis, start, source.shape()[axis]);
        let whole = std::mem::replace(&mut self.layout, part);
        source.backend().copy(self, source);
        self.layout = whole;
        self.absorb_tag(source.tag);
    }
}
