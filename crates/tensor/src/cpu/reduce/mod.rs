//! Reductions.

use super::copy::{filled, packed_as};
use super::strided::update;
use crate::dtype::{Raw, with_float};
use crate::{DType, Tensor};

/// Sums `x` down to `shape`, which broadcasts to the shape of `x`.
pub(crate) fn sum_to(x: &Tensor, shape: &[usize]) -> Tensor {
    let mut sums = filled(shape, 0.0, DType::F64);
    let packed = sums.layout.clone();
    sums.layout = packed.broadcast(x.shape()).expect("the shape broadcasts to the input");
    with_float!(x.dtype(), T => update(&mut sums, x, |sum: f64, value: T| sum + value.to_f64()));
    sums.layout = packed;
    packed_as(&sums, x.dtype())
}
