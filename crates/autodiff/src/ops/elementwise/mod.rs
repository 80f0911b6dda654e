//! Rules for ops that treat each element alone. `generated` holds the twins that follow one pattern.

mod generated;

use gradwright_tensor::internal::OperandValue;
use gradwright_tensor::internal::elementwise::{Binary, Unary, binary_backward, unary_backward};
use gradwright_tensor::{DType, Operand, Tensor};

use crate::ops::Twins;
use crate::runtime::inputs::Inputs;
use crate::runtime::op::{Op, record, record_cut};
use crate::runtime::samples::SampleRule::Elementwise;

/// A function of one tensor, and whichever of its input and output the derivative reads.
type UnaryOp = Op<(Unary, Tensor)>;
/// A function of two tensors, and both of them.
type BinaryOp = Op<(Binary, [Tensor; 2])>;

#[track_caller]
fn unary(name: &'static str, op: Unary, x: &Tensor, y: Tensor) -> (Tensor, UnaryOp) {
    let kept = if op.keeps_output() { y.clone() } else { x.clone() };
    record(name, &[x], y, Elementwise, (op, kept), |(op, kept), to| {
        to.give(0, |grad| unary_backward(*op, kept, grad));
    })
}

#[track_caller]
fn binary(op: Binary, a: &Tensor, b: OperandValue<'_>, y: Tensor) -> (Tensor, BinaryOp) {
    let b = &*b.to_tensor(a.dtype());
    record(op.name(), &[a, b], y, Elementwise, (op, [a.clone(), b.clone()]), |(op, [a, b]), to| {
        for side in 0..2 {
            to.give_broadcast(side, |grad| binary_backward(*op, side, a, b, grad));
        }
    })
}

#[track_caller]
fn comparison(name: &'static str, a: &Tensor, b: OperandValue<'_>, y: Tensor) -> (Tensor, Op<()>) {
    record_cut(name, &[a, &tensor_in(b)], y, Elementwise)
}

fn tensor_in(operand: OperandValue<'_>) -> Option<&Tensor> {
    match operand {
        OperandValue::Tensor(tensor) => Some(tensor),
        OperandValue::Number(_) => None,
    }
}

/// Gives the gradient to input `chosen` where `mask` is true, and to input `other` elsewhere.
fn give_by_mask(to: &mut Inputs<'_, '_>, mask: &Tensor, chosen: usize, other: usize) {
    to.give_broadcast(chosen, |grad| mask.choose(grad, 0.0));
    to.give_broadcast(other, |grad| mask.choose(0.0, grad));
}

impl Twins<'_> {
    /// Passes the gradient strictly between the bounds; on a bound it is 0.
    #[track_caller]
    pub fn __graph_clamp(
        self,
        min: impl Into<Option<f64>>,
        max: impl Into<Option<f64>>,
    ) -> (Tensor, UnaryOp) {
        let (min, max) = (min.into(), max.into());
        unary("clamp", Unary::Clamp { min, max }, self.0, self.0.clamp(min, max))
    }

    /// Cuts the gradient.
    #[track_caller]
    pub fn __graph_sign(self) -> (Tensor, Op<()>) {
        record_cut("sign", &[self.0], self.0.sign(), Elementwise)
    }

    /// Cuts the gradient.
    #[track_caller]
    pub fn __graph_floor(self) -> (Tensor, Op<()>) {
        record_cut("floor", &[self.0], self.0.floor(), Elementwise)
    }

    /// Cuts the gradient.
    #[track_caller]
    pub fn __graph_round(self) -> (Tensor, Op<()>) {
        record_cut("round", &[self.0], self.0.round(), Elementwise)
    }

    /// Each side gets the gradient where it was chosen, and 0 elsewhere.
    #[track_caller]
    pub fn __graph_choose(self, a: impl Operand, b: impl Operand) -> (Tensor, Op<Tensor>) {
        let (mask, y) = (self.0, self.0.choose(&a, &b));
        let (a, b) = (tensor_in(a.value()), tensor_in(b.value()));
        record("choose", &[mask, &a, &b], y, Elementwise, mask.clone(), |mask, to| {
            give_by_mask(to, mask, 1, 2);
        })
    }

    /// Passes the gradient where the mask is false. A tensor `value` gets the rest.
    #[track_caller]
    pub fn __graph_masked_fill(self, mask: &Tensor, value: impl Operand) -> (Tensor, Op<Tensor>) {
        let (x, y) = (self.0, self.0.masked_fill(mask, &value));
        let value = tensor_in(value.value());
        record("masked_fill", &[x, mask, &value], y, Elementwise, mask.clone(), |mask, to| {
            give_by_mask(to, mask, 2, 0);
        })
    }

    /// Cuts the gradient.
    #[track_caller]
    pub fn __graph_logical_not(self) -> (Tensor, Op<()>) {
        record_cut("logical_not", &[self.0], self.0.logical_not(), Elementwise)
    }

    /// Cuts the gradient.
    #[track_caller]
    pub fn __graph_logical_and(self, other: &Tensor) -> (Tensor, Op<()>) {
        record_cut("logical_and", &[self.0, other], self.0.logical_and(other), Elementwise)
    }

    /// Cuts the gradient.
    #[track_caller]
    pub fn __graph_logical_or(self, other: &Tensor) -> (Tensor, Op<()>) {
        record_cut("logical_or", &[self.0, other], self.0.logical_or(other), Elementwise)
    }

    /// Cuts the gradient.
    #[track_caller]
    pub fn __graph_zeros_like(self) -> (Tensor, Op<()>) {
        record_cut("zeros_like", &[self.0], self.0.zeros_like(), Elementwise)
    }

    /// Cuts the gradient.
    #[track_caller]
    pub fn __graph_ones_like(self) -> (Tensor, Op<()>) {
        record_cut("ones_like", &[self.0], self.0.ones_like(), Elementwise)
    }

    /// Converts the gradient back. A result that is no float cuts it.
    #[track_caller]
    pub fn __graph_to_dtype(self, dtype: DType) -> (Tensor, Op<DType>) {
        let x = self.0;
        record("to_dtype", &[x], x.to_dtype(dtype), Elementwise, x.dtype(), |&from, to| {
            to.give(0, |grad| grad.to_dtype(from));
        })
    }
}
