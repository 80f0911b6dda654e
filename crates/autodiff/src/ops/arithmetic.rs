//! The twins of the operators. Method resolution picks [`PlainOperands`] when neither is a tensor.

use std::borrow::Cow;
use std::ops::{Add, Div, Mul, Sub};

use gradwright_tensor::internal::{OperandValue, cast, dividend_gradient, divisor_gradient};
use gradwright_tensor::{DType, Operand};

use super::kernels::{Kernels, record_product};
use super::*;
use crate::model::param::Param;
use crate::recording::samples::SampleRule::Elementwise;
use crate::runtime::pullback::Plain;
use crate::runtime::verdict::never;

/// The two sides of an operator. Negation has `()` as its second.
pub struct Operands<'a, A: ?Sized, B: ?Sized>(pub &'a A, pub &'a B);

/// A tensor, a parameter, or a reference to one.
pub trait IsTensor: Operand {}
impl IsTensor for Tensor {}
impl IsTensor for Param {}
impl<T: IsTensor> IsTensor for &T {}

/// Calls the plain operator, so that it makes its own checks. Gives both sides as tensors, and the result.
macro_rules! apply {
    ($operator:ident, $sides:expr) => {{
        match $sides {
            // A float holds any number, so that is made a tensor only once.
            (OperandValue::Tensor(a), b) if a.dtype().is_float() => {
                let b = b.to_tensor(a.dtype());
                let y = a.$operator(&*b);
                ([Cow::Borrowed(a), b], y)
            }
            (a, b) => {
                let y = match (a, b) {
                    (OperandValue::Tensor(a), OperandValue::Tensor(b)) => a.$operator(b),
                    (OperandValue::Tensor(a), OperandValue::Number(b)) => a.$operator(b),
                    (OperandValue::Number(a), OperandValue::Tensor(b)) => a.$operator(b),
                    _ => unreachable!("one side is a tensor"),
                };
                ([a.to_tensor(y.dtype()), b.to_tensor(y.dtype())], y)
            }
        }
    }};
}

type Sides<'a> = (OperandValue<'a>, OperandValue<'a>);

fn both<'a>(a: &'a Tensor, b: &'a Tensor) -> [Argument<'a>; 2] {
    [Argument::new(0, a), Argument::new(1, b)]
}

#[track_caller]
fn add(sides: Sides<'_>) -> (Tensor, Op) {
    let ([a, b], y) = apply!(add, sides);
    record("add", both(&a, &b), y, Elementwise, |to, [a, b]| {
        to.give_broadcast(a, SAME);
        to.give_broadcast(b, SAME);
    })
}

#[track_caller]
fn sub(sides: Sides<'_>) -> (Tensor, Op) {
    let ([a, b], y) = apply!(sub, sides);
    record("sub", both(&a, &b), y, Elementwise, |to, [a, b]| {
        to.give_broadcast(a, SAME);
        to.give_broadcast(b, rule!(|grad| -grad));
    })
}

#[track_caller]
fn mul(sides: Sides<'_>) -> (Tensor, Op) {
    let ([a, b], y) = apply!(mul, sides);
    let [a, b] =
        [&a, &b].map(|x| cast(x, if x.dtype() == DType::Bool { y.dtype() } else { x.dtype() }));
    record_product("mul", both(&a, &b), y)
}

#[track_caller]
fn div(sides: Sides<'_>) -> (Tensor, Op) {
    let ([a, b], y) = apply!(div, sides);
    let (above, below) = (kept_for(&b, &a), Tensor::clone(&b));
    record("div", both(&a, &b), y, Elementwise, move |to, [dividend, divisor]| {
        let b = &below;
        to.give_broadcast(
            dividend,
            rule!(|grad| dividend_gradient(grad, b), as grad.times_slopes(&(1.0 / b))),
        );
        let Some(a) = &above else { return };
        to.give_broadcast(
            divisor,
            rule!(|grad| divisor_gradient(grad, a, b), as grad.times_slopes(&-(a / b / b))),
        );
    })
}

#[track_caller]
fn neg(x: OperandValue<'_>) -> (Tensor, Op) {
    let OperandValue::Tensor(x) = x else { unreachable!("a tensor") };
    record("neg", [Argument::new(0, x)], -x, Elementwise, |to, [x]| to.give(x, rule!(|grad| -grad)))
}

#[twins]
impl Twins<'_> {
    /// Each side gets the gradient.
    pub fn add(self, other: impl Operand) -> (Tensor, Op) {
        add((self.0.value(), other.value()))
    }

    /// The right side gets its opposite.
    pub fn sub(self, other: impl Operand) -> (Tensor, Op) {
        sub((self.0.value(), other.value()))
    }

    /// Each side gets the gradient times the other.
    pub fn mul(self, other: impl Operand) -> (Tensor, Op) {
        mul((self.0.value(), other.value()))
    }

    /// The derivatives are `1/other` and `-self/other²`.
    pub fn div(self, other: impl Operand) -> (Tensor, Op) {
        div((self.0.value(), other.value()))
    }

    /// The gradient's opposite.
    pub fn neg(self) -> (Tensor, Op) {
        neg(self.0.value())
    }
}

macro_rules! operators {
    ($($twin:ident $rule:ident),*) => {
        /// A tensor on the left.
        pub trait TensorFirst<B>: Sized {
            fn sides(&self) -> (OperandValue<'_>, &B);
            $(
                #[track_caller]
                fn $twin(self) -> (Tensor, Op) where B: Operand {
                    let (a, b) = self.sides();
                    $rule((a, b.value()))
                }
            )*
            #[track_caller]
            fn __graph_neg(self) -> (Tensor, Op) {
                neg(self.sides().0)
            }
        }

        /// A number on the left, and a tensor on the right.
        pub trait NumberFirst {
            fn sides(&self) -> (OperandValue<'_>, OperandValue<'_>);
            $(
                #[track_caller]
                fn $twin(&self) -> (Tensor, Op) {
                    $rule(self.sides())
                }
            )*
        }

        /// No tensor. These methods only give the types, and never run.
        pub trait PlainOperands<Output> {
            $(fn $twin(&mut self) -> (Output, Plain) { never() })*
            fn __graph_neg(&mut self) -> (Output, Plain) { never() }
        }
    };
}
operators!(__graph_add add, __graph_sub sub, __graph_mul mul, __graph_div div);

impl<A: IsTensor, B> TensorFirst<B> for Operands<'_, A, B> {
    fn sides(&self) -> (OperandValue<'_>, &B) {
        (self.0.value(), self.1)
    }
}

impl<B: IsTensor> NumberFirst for Operands<'_, f64, B> {
    fn sides(&self) -> (OperandValue<'_>, OperandValue<'_>) {
        (OperandValue::Number(*self.0), self.1.value())
    }
}

impl<A: ?Sized, B: ?Sized, Output> PlainOperands<Output> for Operands<'_, A, B> {}
