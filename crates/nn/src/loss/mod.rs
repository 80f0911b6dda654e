//! Losses.

use gradwright::{Tensor, graph};

/// The mean squared error over all elements.
#[graph]
#[track_caller]
pub fn mse(prediction: &Tensor, target: &Tensor) -> Tensor {
    let (a, b) = (prediction.shape(), target.shape());
    assert!(a == b, "mse: prediction {a:?} and target {b:?} differ in shape");
    let error = prediction - target;
    (&error * &error).mean(..)
}
