//! Slices with a step, as Python writes them.

use crate::shape::{Axis, resolve_axis};
use crate::{Device, Tensor, with_device};

/// The positions `start`, `start + step` and so on, of one axis.
#[derive(Clone, Copy, Debug)]
pub struct Stepped {
    /// The axis.
    pub axis: usize,
    /// The first position.
    pub start: usize,
    /// The number of positions.
    pub count: usize,
    /// Their distance, which is 1 unless there are several.
    pub step: usize,
}

impl Stepped {
    /// Python's `start:end:step` on an axis of `shape`.
    #[track_caller]
    pub fn new(op: &str, shape: &[usize], axis: i64, bounds: [i64; 2], step: usize) -> Self {
        assert!(step > 0, "{op}: the step must be at least 1");
        let axis = resolve_axis(op, axis, shape);
        let size = shape[axis] as i64;
        let [start, end] =
            bounds.map(|at| if at < 0 { at + size } else { at }.clamp(0, size) as usize);
        let count = end.saturating_sub(start).div_ceil(step);
        Self { axis, start, count, step: if count > 1 { step } else { 1 } }
    }

    /// The positions, on the host.
    pub fn positions(self) -> Tensor {
        with_device(Device::Cpu, || Tensor::arange(self.count) * self.step + self.start)
    }
}

impl Tensor {
    /// Python's `start:end:step` along an axis. A negative bound counts from the end, and one
    /// beyond the end, such as [`INFER`](crate::INFER), stops there. Nothing is copied.
    #[track_caller]
    pub fn slice(&self, axis: impl Axis, start: impl Axis, end: impl Axis, step: usize) -> Tensor {
        let bounds = [start.signed(), end.signed()];
        let Stepped { axis, start, count, step } =
            Stepped::new("slice", self.shape(), axis.signed(), bounds, step);
        let mut layout = self.layout.narrowed(axis, start, count);
        layout.strides[axis] *= step;
        self.view(layout).derived_from(&[self])
    }
}
