//! Layers that are written in graph code, and the published models.

mod attention;
mod dropout;
mod init;
mod lora;
mod models;
mod recurrent;
mod rotary;
mod sequences;
mod simple;

use gradwright::prelude::*;

/// Random values, as a parameter so that `gradcheck` covers an input too.
fn input<const N: usize>(shape: [usize; N]) -> Param {
    Param::new(Tensor::randn(shape))
}

fn names(model: &impl Params) -> Vec<String> {
    model.named_params().into_iter().map(|(name, _)| name).collect()
}

#[track_caller]
fn assert_close(got: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(got.shape(), expected.shape());
    for (got, expected) in got.to_vec::<f64>().into_iter().zip(expected.to_vec::<f64>()) {
        assert!((got - expected).abs() <= tolerance, "{got} is not {expected}");
    }
}
