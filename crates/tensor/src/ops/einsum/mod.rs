//! Sums of products in Einstein's notation.

mod equation;
mod plan;

use std::borrow::Borrow;

pub use self::plan::{Arrangement, Contraction, Preparation};
use crate::Tensor;
use crate::definitions::einsum::contracted;

/// The sum of products of floats that an `equation` such as `"bij,bjk->bik"` describes, as in
/// PyTorch, `...` included. The operands are multiplied from left to right.
#[track_caller]
pub fn einsum<T: Borrow<Tensor>>(equation: &str, operands: &[T]) -> Tensor {
    let operands: Vec<&Tensor> = operands.iter().map(Borrow::borrow).collect();
    contracted(equation, &operands)
}
