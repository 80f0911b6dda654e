//! Ops that rearrange a tensor, without copying where its strides allow.

use crate::layout::Layout;
use crate::shape::{Axes, Axis, Dims, Shape, resolve_axes, resolve_axis};
use crate::{Tensor, cpu};

impl Tensor {
    /// The same elements, in row-major order, under another shape.
    #[track_caller]
    pub fn reshape(&self, shape: impl Shape) -> Tensor {
        let (from, to) = (self.shape(), shape.sizes());
        let layout = Layout::row_major(to);
        assert!(layout.numel() == self.numel(), "reshape: shape {from:?} does not fit {to:?}");
        let packed = cpu::copy::packed_as(self, self.dtype());
        packed.view(Layout { offset: packed.layout.offset, ..layout }).derived_from(&[self])
    }

    /// The tensor broadcast to `shape`.
    #[track_caller]
    pub fn expand(&self, shape: impl Shape) -> Tensor {
        let (from, to) = (self.shape(), shape.sizes());
        let Some(layout) = self.layout.broadcast(to) else {
            panic!("expand: shape {from:?} does not broadcast to {to:?}");
        };
        self.view(layout).derived_from(&[self])
    }

    /// The axes reordered: axis `i` of the result is axis `axes[i]` of this tensor.
    #[track_caller]
    pub fn permute(&self, axes: impl Axes) -> Tensor {
        let shape = self.shape();
        let axes = resolve_axes("permute", axes, shape);
        assert!(
            axes.len() == shape.len(),
            "permute: {axes:?} is no order of the axes of {shape:?}"
        );
        self.view(self.layout.permuted(&axes)).derived_from(&[self])
    }

    /// Two axes swapped.
    #[track_caller]
    pub fn transpose(&self, a: impl Axis, b: impl Axis) -> Tensor {
        let mut axes: Dims = (0..self.rank()).collect();
        let shape = self.shape();
        axes.swap(resolve_axis("transpose", a, shape), resolve_axis("transpose", b, shape));
        self.view(self.layout.permuted(&axes)).derived_from(&[self])
    }

    /// Positions `start..start + length` of an axis.
    #[track_caller]
    pub fn narrow(&self, axis: impl Axis, start: usize, length: usize) -> Tensor {
        let shape = self.shape();
        let axis = resolve_axis("narrow", axis, shape);
        let end = start.saturating_add(length);
        assert!(end <= shape[axis], "narrow: {start}..{end} is outside axis {axis} of {shape:?}");
        self.view(self.layout.narrowed(axis, start, length)).derived_from(&[self])
    }
}
