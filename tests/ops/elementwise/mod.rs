//! Elementwise ops, constructors and printing.

mod accuracy;
mod gradients;
mod kernels;
mod kinks;
pub(crate) mod misuse;
mod printing;
mod values;

use gradwright::prelude::*;

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;
const FLOATS: [DType; 2] = [DType::F32, DType::F64];

fn vector(values: &[f64], dtype: DType) -> Tensor {
    Tensor::from_vec(values.to_vec(), [values.len()]).to_dtype(dtype)
}

/// Equal values, where NaN equals NaN.
#[track_caller]
fn assert_values(got: &Tensor, expected: &[f64]) {
    let got = got.to_vec::<f64>();
    let same = |(a, b): (&f64, &f64)| a == b || a.is_nan() && b.is_nan();
    let agree = got.len() == expected.len() && got.iter().zip(expected).all(same);
    assert!(agree, "got {got:?}, expected {expected:?}");
}

/// The gradient of the sum of a pass's output, for each of `inputs`.
fn gradients_of<const N: usize>(inputs: &[Param; N], pass: gradwright::Pass<()>) -> [Tensor; N] {
    let mut grads = Grads::new(inputs);
    let ones = pass.losses()[0].ones_like();
    pass.cotangents([ones]).backward(&mut grads);
    inputs.each_ref().map(|input| grads.of(input).expect("a gradient").clone())
}
