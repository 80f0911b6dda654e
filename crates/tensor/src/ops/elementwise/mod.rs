//! Functions of one tensor.

use crate::{DType, Tensor, cpu};

impl Tensor {
    /// The hyperbolic tangent.
    #[track_caller]
    pub fn tanh(&self) -> Tensor {
        self.expect_float("tanh");
        cpu::elementwise::tanh(self).derived_from(&[self])
    }

    /// The values converted to another type. Floats become integers by rounding towards zero.
    #[track_caller]
    pub fn to_dtype(&self, dtype: DType) -> Tensor {
        cpu::copy::packed_as(self, dtype).derived_from(&[self])
    }
}
