//! The twins of the operators. Method resolution picks [`PlainOperands`] when neither is a tensor.

use std::ops::{Add, Div, Mul, Sub};

use gradwright_tensor::internal::OperandValue;
use gradwright_tensor::{Operand, Tensor};

use crate::Param;
use crate::runtime::op::{Op, record};
use crate::runtime::pullback::Plain;
use crate::runtime::samples::SampleRule::Elementwise;

/// The two sides of an operator. Negation has `()` as its second.
pub struct Operands<'a, A: ?Sized, B: ?Sized>(pub &'a A, pub &'a B);

/// A tensor, a parameter, or a reference to one.
pub trait IsTensor: Operand {}
impl IsTensor for Tensor {}
impl IsTensor for Param {}
impl<T: IsTensor> IsTensor for &T {}

/// Both operands as tensors, a number taking the dtype of the other side.
fn tensors(a: OperandValue<'_>, b: OperandValue<'_>) -> [Tensor; 2] {
    let ((OperandValue::Tensor(like), _) | (_, OperandValue::Tensor(like))) = (a, b) else {
        unreachable!("one side is a tensor")
    };
    [a, b].map(|side| side.to_tensor(like.dtype()).into_owned())
}

#[track_caller]
fn add([a, b]: [Tensor; 2]) -> (Tensor, Op<()>) {
    record("add", &[&a, &b], Add::add(&a, &b), Elementwise, (), |(), to| {
        to.give_broadcast(0, Tensor::clone);
        to.give_broadcast(1, Tensor::clone);
    })
}

#[track_caller]
fn sub([a, b]: [Tensor; 2]) -> (Tensor, Op<()>) {
    record("sub", &[&a, &b], Sub::sub(&a, &b), Elementwise, (), |(), to| {
        to.give_broadcast(0, Tensor::clone);
        to.give_broadcast(1, |grad| -grad);
    })
}

/// Each side is kept only if the other needs a gradient.
#[track_caller]
fn mul([a, b]: [Tensor; 2]) -> (Tensor, Op<[Option<Tensor>; 2]>) {
    let kept = [super::kept_for(&b, &a), super::kept_for(&a, &b)];
    record("mul", &[&a, &b], Mul::mul(&a, &b), Elementwise, kept, |[a, b], to| {
        for (input, other) in [(0, b), (1, a)] {
            if let Some(other) = other {
                to.give_broadcast(input, |grad| grad * other);
            }
        }
    })
}

#[track_caller]
fn div([a, b]: [Tensor; 2]) -> (Tensor, Op<(Tensor, Option<Tensor>)>) {
    let y = Div::div(&a, &b);
    let kept = (b.clone(), super::kept_for(&b, &y));
    record("div", &[&a, &b], y, Elementwise, kept, |(b, y), to| {
        to.give_broadcast(0, |grad| grad / b);
        if let Some(y) = y {
            to.give_broadcast(1, |grad| -(grad * y / b));
        }
    })
}

macro_rules! operators {
    ($($twin:ident $rule:ident $saved:ty),*) => {
        /// A tensor on the left.
        pub trait TensorFirst<B>: Sized {
            fn sides(&self) -> (OperandValue<'_>, &B);
            $(
                #[track_caller]
                fn $twin(self) -> (Tensor, Op<$saved>) where B: Operand {
                    let (a, b) = self.sides();
                    $rule(tensors(a, b.value()))
                }
            )*
            #[track_caller]
            fn __graph_neg(self) -> (Tensor, Op<()>) {
                let OperandValue::Tensor(x) = self.sides().0 else { unreachable!("a tensor") };
                record("neg", &[x], -x, Elementwise, (), |(), to| to.give(0, |grad| -grad))
            }
        }

        /// A number on the left, and a tensor on the right.
        pub trait NumberFirst {
            fn sides(&self) -> [Tensor; 2];
            $(
                #[track_caller]
                fn $twin(&self) -> (Tensor, Op<$saved>) {
                    $rule(self.sides())
                }
            )*
        }

        /// No tensor. These methods only give the types, and never run.
        pub trait PlainOperands<Output> {
            $(fn $twin(&mut self) -> (Output, Plain) { crate::__private::never() })*
            fn __graph_neg(&mut self) -> (Output, Plain) { crate::__private::never() }
        }
    };
}
operators!(
    __graph_add add (),
    __graph_sub sub (),
    __graph_mul mul [Option<Tensor>; 2],
    __graph_div div (Tensor, Option<Tensor>)
);

impl<A: IsTensor, B> TensorFirst<B> for Operands<'_, A, B> {
    fn sides(&self) -> (OperandValue<'_>, &B) {
        (self.0.value(), self.1)
    }
}

impl<B: IsTensor> NumberFirst for Operands<'_, f64, B> {
    fn sides(&self) -> [Tensor; 2] {
        tensors(OperandValue::Number(*self.0), self.1.value())
    }
}

impl<A: ?Sized, B: ?Sized, Output> PlainOperands<Output> for Operands<'_, A, B> {}
