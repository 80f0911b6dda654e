//! The variance over any axes.

use super::lanes::{Moments, Real};
use super::rows::Rows;
use crate::Tensor;
use crate::dtype::with_float;

/// NaN where no degree of freedom is left.
fn degrees_of_freedom(count: usize, correction: usize) -> f64 {
    if count > correction { (count - correction) as f64 } else { f64::NAN }
}

/// The variance over `axes`, which are dropped.
pub(crate) fn variance(x: &Tensor, axes: &[usize], correction: usize) -> Tensor {
    fn kernel<T: Real>(rows: &Rows, x: &Tensor, factor: f64) -> Tensor {
        rows.reduce(
            x,
            #[inline(always)]
            |row: &[T]| T::from_f64(Moments::of(row).variance * factor),
        )
    }
    let rows = Rows::new(x.shape(), axes);
    let factor = rows.length as f64 / degrees_of_freedom(rows.length, correction);
    with_float!(x.dtype(), T => kernel::<T>(&rows, x, factor))
}

/// The derivative of the variance over `axes` by each element.
pub fn variance_slopes(x: &Tensor, axes: &[usize], correction: usize) -> Tensor {
    fn kernel<T: Real>(rows: &Rows, x: &Tensor, factor: f64) -> Tensor {
        rows.zip(
            x,
            x,
            #[inline(always)]
            |row: &[T], _, out| {
                let Moments { center, offset, .. } = Moments::of(row);
                let [center, offset, factor] = [center, offset, factor].map(T::from_f64);
                for (out, &x) in out.iter_mut().zip(row) {
                    *out = (x - center - offset) * factor;
                }
            },
        )
    }
    let rows = Rows::new(x.shape(), axes);
    let factor = 2.0 / degrees_of_freedom(rows.length, correction);
    with_float!(x.dtype(), T => kernel::<T>(&rows, x, factor))
}
