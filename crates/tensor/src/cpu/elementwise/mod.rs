//! Kernels that treat each element alone.

use super::strided::{map, update, zip};
use crate::Tensor;
use crate::dtype::with_float;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
}

pub(crate) fn arithmetic(op: Arithmetic, shape: &[usize], a: &Tensor, b: &Tensor) -> Tensor {
    with_float!(a.dtype(), T => match op {
        Arithmetic::Add => zip(shape, a, b, |a: T, b: T| a + b),
        Arithmetic::Sub => zip(shape, a, b, |a: T, b: T| a - b),
        Arithmetic::Mul => zip(shape, a, b, |a: T, b: T| a * b),
        Arithmetic::Div => zip(shape, a, b, |a: T, b: T| a / b),
    })
}

pub(crate) fn tanh(x: &Tensor) -> Tensor {
    with_float!(x.dtype(), T => map(x, T::tanh))
}

pub(crate) fn add_scaled(target: &mut Tensor, source: &Tensor, scale: f64) {
    with_float!(target.dtype(), T => update(target, source, |t: T, s: T| t + scale as T * s));
}
