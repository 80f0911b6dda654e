//! Rules for functions of one tensor.

use gradwright_tensor::{DType, Tensor};

use crate::ops::Twins;
use crate::runtime::op::{Op, record};
use crate::runtime::samples::SampleRule::Elementwise;

impl Twins<'_> {
    /// The derivative is `1 - y²`, so the rule keeps the output and lets the input go.
    #[track_caller]
    pub fn __graph_tanh(self) -> (Tensor, Op<Tensor>) {
        let y = self.0.tanh();
        record("tanh", &[self.0], y.clone(), Elementwise, y, |y, to| {
            to.give(0, |grad| grad * (1.0 - y * y));
        })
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
