//! Constants that are filled with one value, or with evenly spaced ones.

use crate::{DType, Tensor, copy};

impl Tensor {
    /// `count` evenly spaced `f32` values, of which the first is `start` and the last `end`.
    #[track_caller]
    pub fn linspace(start: f64, end: f64, count: usize) -> Self {
        assert!(
            start.is_finite() && end.is_finite(),
            "linspace: the ends must be finite, not {start} and {end}"
        );
        let gaps = count.saturating_sub(1).max(1) as f64;
        let share = Self::arange(count).to_dtype(DType::F64) / gaps;
        ((1.0 - &share) * start + share * end).to_dtype(DType::F32)
    }

    /// A constant of this tensor's shape, dtype and device, with every element equal to `value`.
    #[track_caller]
    pub fn full_like(&self, value: f64) -> Tensor {
        self.dtype().expect_in_range("full_like", value);
        copy::filled_like(self, value).made_up_if(true)
    }
}
