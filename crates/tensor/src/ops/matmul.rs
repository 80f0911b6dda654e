//! Matrix products.

use crate::shape::Dims;
use crate::{Tensor, cpu};

impl Tensor {
    /// `self · weightᵀ + bias` over the last axis, for a `weight` of shape `[out, in]`.
    #[track_caller]
    pub fn linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Tensor {
        self.expect_float("linear");
        self.expect_same_dtype("linear", weight);
        let (x, w) = (self.shape(), weight.shape());
        assert!(
            w.len() == 2 && x.last() == Some(&w[1]),
            "linear: input {x:?} does not fit weight {w:?}, which is [out, in]"
        );
        let rows = as_rows(self);
        let mut out = Tensor::stale(self.dtype(), &[rows.shape()[0], w[0]]);
        cpu::matmul::product(&mut out, &rows, &weight.transpose(0, 1), 1.0, false);
        if let Some(bias) = bias {
            self.expect_same_dtype("linear", bias);
            let b = bias.shape();
            assert!(b == [w[0]], "linear: bias {b:?} does not fit weight {w:?}");
            cpu::elementwise::add_scaled(&mut out, bias, 1.0);
        }
        let mut shape = Dims::from_slice(x);
        shape[x.len() - 1] = w[0];
        out.reshape(shape).derived_from(&[self, weight, bias.unwrap_or(weight)])
    }
}

/// All axes but the last, flattened.
fn as_rows(x: &Tensor) -> Tensor {
    match x.shape() {
        [_, _] => x.clone(),
        [leading @ .., last] => x.reshape([leading.iter().product(), *last]),
        [] => unreachable!("the caller checked the rank"),
    }
}

/// Adds `scale · leftᵀ · right` to `total`, or starts it. The leading axes of the two are summed over.
pub fn add_outer(total: &mut Option<Tensor>, left: &Tensor, right: &Tensor, scale: f64) {
    let (left, right) = (as_rows(left).transpose(0, 1), as_rows(right));
    let accumulate = total.is_some();
    let shape = [left.shape()[0], right.shape()[1]];
    let total = total.get_or_insert_with(|| Tensor::stale(left.dtype(), &shape));
    total.make_writable();
    cpu::matmul::product(total, &left, &right, scale, accumulate);
}
