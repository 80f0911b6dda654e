//! The division of integers.

use super::arithmetic::OperandValue;
use crate::device::faults::refuse_any;
use crate::expr::{Cost, Run, Scalar, with_scalar};
use crate::shape::broadcast;
use crate::{DType, Device, Operand, Tensor};

/// The quotient, rounded down, and the remainder. No divisor makes it trap.
#[inline(always)]
fn divided<S: Scalar>(a: S, b: S) -> [S; 2] {
    let negates = (b + S::ONE).equals(S::ZERO);
    let truncated = a / S::select(negates | b.equals(S::ZERO), S::ONE, b);
    let truncated = S::select(negates, S::ZERO - truncated, truncated);
    let rest = a - truncated * b;
    let is_too_high =
        (rest.below(S::ZERO) & b.above(S::ZERO)) | (rest.above(S::ZERO) & b.below(S::ZERO));
    [truncated - S::one_if(is_too_high), S::select(is_too_high, rest + b, rest)]
}

#[track_caller]
fn division<const PART: usize>(op: &'static str, a: &Tensor, b: OperandValue<'_>) -> Tensor {
    let (dtype, shape) = (a.dtype(), a.shape());
    assert!(
        dtype == DType::I64,
        "{op}: needs i64, not {dtype} {shape:?}; for floats, start from `(a / b).floor()`"
    );
    let both = [a, &*b.matching(op, a)];
    let (device, shape) = (Device::for_op(op, &both), broadcast(op, shape, both[1].shape()));
    refuse_any(&both[1].eq(0), both[1], move |_| format!("{op}: division by zero"));
    with_scalar!(integers, device, dtype, S => division_as::<S, PART>(&shape, both))
}

#[track_caller]
fn division_as<S: Run, const PART: usize>(shape: &[usize], both: [&Tensor; 2]) -> Tensor {
    let part = S::map(
        shape,
        both,
        Cost::Heavy,
        #[inline(always)]
        |[a, b]| divided(a, b)[PART],
    );
    part.derived_from(&both)
}

impl Tensor {
    /// The quotient of integers, rounded down like Python's `//`. Both broadcast, and a divisor of
    /// 0 panics.
    #[track_caller]
    pub fn floor_divide(&self, other: impl Operand) -> Tensor {
        division::<0>("floor_divide", self, other.value())
    }

    /// What `floor_divide` leaves over, like Python's `%`. It has the sign of the divisor.
    #[track_caller]
    pub fn remainder(&self, other: impl Operand) -> Tensor {
        division::<1>("remainder", self, other.value())
    }
}
