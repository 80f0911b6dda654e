//! The operators `+`, `-`, `*` and `/`.

use std::borrow::Cow;
use std::ops;

use crate::cpu::elementwise::{self, Arithmetic};
use crate::shape::broadcast;
use crate::{DType, Tensor};

/// The right side of an operator: a tensor, a parameter, a number, or a reference to one.
///
/// A number on the left side must be an `f64`, so that `1.0 - x` needs no annotation.
pub trait Operand {
    #[doc(hidden)]
    fn value(&self) -> OperandValue<'_>;
}

/// An [`Operand`], unwrapped.
#[derive(Clone, Copy)]
pub enum OperandValue<'a> {
    /// A tensor.
    Tensor(&'a Tensor),
    /// A number, which takes the dtype of the other side.
    Number(f64),
}

impl<'a> OperandValue<'a> {
    /// The operand as a tensor; a number becomes one of `dtype` and rank 0.
    pub fn to_tensor(self, dtype: DType) -> Cow<'a, Tensor> {
        match self {
            Self::Tensor(tensor) => Cow::Borrowed(tensor),
            Self::Number(number) => Cow::Owned(Tensor::full([], number, dtype)),
        }
    }
}

impl Operand for Tensor {
    fn value(&self) -> OperandValue<'_> {
        OperandValue::Tensor(self)
    }
}

impl<T: Operand + ?Sized> Operand for &T {
    fn value(&self) -> OperandValue<'_> {
        (**self).value()
    }
}

macro_rules! number_operand {
    ($($t:ty),*) => {$(
        impl Operand for $t {
            fn value(&self) -> OperandValue<'_> {
                OperandValue::Number(*self as f64)
            }
        }
    )*};
}
number_operand!(f32, f64, i32, i64, usize);

#[track_caller]
fn apply(op: Arithmetic, name: &str, a: &Tensor, b: OperandValue<'_>) -> Tensor {
    let b = &*b.to_tensor(a.dtype());
    a.expect_same_dtype(name, b);
    a.expect_float(name);
    let shape = broadcast(name, a.shape(), b.shape());
    elementwise::arithmetic(op, &shape, a, b).derived_from(&[a, b])
}

macro_rules! operator {
    ($($trait:ident $method:ident $assign_trait:ident $assign:ident),*) => {$(
        impl<R: Operand> ops::$trait<R> for &Tensor {
            type Output = Tensor;
            #[track_caller]
            fn $method(self, other: R) -> Tensor {
                apply(Arithmetic::$trait, stringify!($method), self, other.value())
            }
        }
        impl<R: Operand> ops::$trait<R> for Tensor {
            type Output = Tensor;
            #[track_caller]
            fn $method(self, other: R) -> Tensor {
                ops::$trait::$method(&self, other)
            }
        }
        impl ops::$trait<&Tensor> for f64 {
            type Output = Tensor;
            #[track_caller]
            fn $method(self, other: &Tensor) -> Tensor {
                ops::$trait::$method(Tensor::full([], self, other.dtype()), other)
            }
        }
        impl ops::$trait<Tensor> for f64 {
            type Output = Tensor;
            #[track_caller]
            fn $method(self, other: Tensor) -> Tensor {
                ops::$trait::$method(self, &other)
            }
        }
        impl<R: Operand> ops::$assign_trait<R> for Tensor {
            #[track_caller]
            fn $assign(&mut self, other: R) {
                *self = ops::$trait::$method(&*self, other);
            }
        }
    )*};
}
operator!(
    Add add AddAssign add_assign,
    Sub sub SubAssign sub_assign,
    Mul mul MulAssign mul_assign,
    Div div DivAssign div_assign
);

impl ops::Neg for &Tensor {
    type Output = Tensor;
    #[track_caller]
    fn neg(self) -> Tensor {
        self * -1.0
    }
}

impl ops::Neg for Tensor {
    type Output = Tensor;
    #[track_caller]
    fn neg(self) -> Tensor {
        -&self
    }
}

/// `target += scale · source` for float tensors of one shape, in place where `target` is unshared.
/// The tag of `target` is kept.
#[track_caller]
pub fn add_scaled(target: &mut Tensor, source: &Tensor, scale: f64) {
    target.expect_same_dtype("add", source);
    let (a, b) = (target.shape(), source.shape());
    assert!(a == b, "add: shapes {a:?} and {b:?} differ");
    target.make_writable();
    elementwise::add_scaled(target, source, scale);
}

/// `target *= scale`. The tag of `target` is kept.
pub fn scale_in_place(target: &mut Tensor, scale: f64) {
    *target = Tensor { tag: target.tag, ..&*target * scale };
}
