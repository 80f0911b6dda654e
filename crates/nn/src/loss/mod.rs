//! Losses. Each has a function that takes the mean, and a struct for its options.
//!
//! None broadcasts its target: `[n]` against `[n, 1]` would silently compare every pair.

mod binary;
mod likelihood;
mod multiclass;
mod regression;

pub use binary::*;
pub use gradwright::Reduction;
use gradwright::{DType, Tensor, graph};
pub use likelihood::*;
pub use multiclass::*;
pub use regression::*;

#[track_caller]
fn expect_alike(op: &str, prediction: &Tensor, target: &Tensor) {
    let (a, b) = (prediction.shape(), target.shape());
    assert!(a == b, "{op}: prediction {a:?} and target {b:?} differ in shape");
    let (a, b) = (prediction.dtype(), target.dtype());
    assert!(
        a.computed() == b.computed() && a.is_float(),
        "{op}: prediction and target must both be f32 or both f64, not {a} and {b}"
    );
}

/// A loss is never computed in halves.
#[graph]
#[track_caller]
fn widened(x: &Tensor) -> Tensor {
    if x.dtype().is_half() { x.to_dtype(DType::F32) } else { x.clone() }
}

#[graph]
#[track_caller]
fn reduce(terms: Tensor, reduction: Reduction) -> Tensor {
    match reduction {
        Reduction::Mean => terms.mean(..),
        Reduction::Sum => terms.sum(..),
        _ => terms,
    }
}
