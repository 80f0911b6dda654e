//! Filling, copying and converting.

use super::strided::{map, update};
use crate::dtype::{Raw, with_raw};
use crate::{DType, Tensor};

pub(crate) fn filled(shape: &[usize], value: f64, dtype: DType) -> Tensor {
    let mut out = Tensor::stale(dtype, shape);
    with_raw!(dtype, T => out.data_mut::<T>().fill(T::from_f64(value)));
    out
}

/// A row-major copy.
pub(crate) fn row_major(x: &Tensor) -> Tensor {
    with_raw!(x.dtype(), T => map(x, |value: T| value))
}

/// The values of `x`, row-major and of `dtype`, copied only if need be.
pub(crate) fn packed_as(x: &Tensor, dtype: DType) -> Tensor {
    if x.dtype() != dtype {
        with_raw!(x.dtype(), A => with_raw!(dtype, T => map(x, |a: A| T::from_f64(a.to_f64()))))
    } else if x.layout.is_row_major() {
        x.view(x.layout.clone())
    } else {
        row_major(x)
    }
}

pub(crate) fn cat(parts: &[&Tensor], axis: usize, shape: &[usize]) -> Tensor {
    let mut out = Tensor::stale(parts[0].dtype(), shape);
    let whole = out.layout.clone();
    let mut start = 0;
    for part in parts {
        let length = part.shape()[axis];
        out.layout = whole.narrowed(axis, start, length);
        with_raw!(out.dtype(), T => update(&mut out, part, |_: T, value: T| value));
        start += length;
    }
    out.layout = whole;
    out
}
