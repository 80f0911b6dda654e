//! The negative log-likelihood of labels.

use super::index::Positions;
use crate::definitions::likelihood::nll;
use crate::shape::Dims;
use crate::{DType, Reduction, Tensor};

/// Checks the arguments of [`Tensor::fused_nll`].
#[track_caller]
pub fn expect_nll(x: &Tensor, target: &Tensor, weight: Option<&Tensor>, ignore_index: i64) {
    const OP: &str = "nll_loss";
    x.expect_float(OP);
    let (shape, given) = (x.shape(), target.shape());
    assert!(!shape.is_empty(), "{OP}: an input of shape [] has no axis of classes");
    let axis = usize::from(shape.len() > 1);
    let mut needed = Dims::from_slice(shape);
    let classes = needed.remove(axis);
    assert!(
        given == &needed[..],
        "{OP}: an input of shape {shape:?}, with classes on axis {axis}, needs a target of shape \
         {needed:?}, not {given:?}"
    );
    if let Some(weight) = weight {
        x.expect_alike(OP, weight);
        let weights = weight.shape();
        assert!(weights == [classes], "{OP}: weight {weights:?} does not fit {classes} classes");
    }
    Positions { op: OP, noun: "label", x, index: target }.expect_below(classes, Some(ignore_index));
}

/// What the mean of [`Tensor::fused_nll`] divides by, in `f64`.
#[track_caller]
pub fn nll_divisor(target: &Tensor, weight: Option<&Tensor>, ignore_index: i64) -> Tensor {
    let wide = weight.map(|weight| weight.to_dtype(DType::F64));
    crate::definitions::losses::label_weights(target, wide.as_ref(), ignore_index, DType::F64)
        .sum(..)
}

impl Tensor {
    /// The op behind `nn::Nll`, which documents it and is the one public spelling.
    #[doc(hidden)]
    #[track_caller]
    pub fn fused_nll(
        &self,
        target: &Tensor,
        weight: Option<&Tensor>,
        ignore_index: i64,
        reduction: Reduction,
    ) -> Tensor {
        expect_nll(self, target, weight, ignore_index);
        nll(self, target, weight, ignore_index, reduction)
    }
}
