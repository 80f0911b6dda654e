//! The twin of `einsum`.

use std::borrow::Borrow;

use super::definitions::einsum::contracted;
use super::*;
use crate::runtime::pullback::Boxed;

/// The sum of products of floats that an `equation` such as `"bij,bjk->bik"` describes, as in
/// PyTorch, `...` included. The operands are multiplied from left to right.
#[track_caller]
pub fn einsum<T: Borrow<Tensor>>(equation: &str, operands: &[T]) -> Tensor {
    gradwright_tensor::einsum(equation, operands)
}

#[doc(hidden)]
#[allow(non_camel_case_types)]
pub enum einsum {}

impl einsum {
    /// That of the diagonals, sums and matrix products of which it is made.
    #[track_caller]
    pub fn __graph<T: Borrow<Tensor>>(equation: &str, operands: &[T]) -> (Tensor, Boxed) {
        let operands: Vec<&Tensor> = operands.iter().map(T::borrow).collect();
        contracted::__graph(equation, &operands)
    }
}
