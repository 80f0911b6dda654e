//! Where gradients go. One generated backward serves every sink.

pub(crate) mod grads;
mod held;
pub(crate) mod jacobian;
pub(crate) mod per_sample;
pub(crate) mod rows;
mod shares;

use gradwright_tensor::Tensor;
use gradwright_tensor::internal::{Origin, Tag, set_tag};

use crate::runtime::collect::Collect;

/// What [`Pass::backward`](crate::Pass::backward) can write to, such as [`Grads`](crate::Grads).
///
/// Only gradwright implements this trait.
pub trait Sink: Collect {}

/// Tags a tensor that is handed to the user as a gradient, so that it cannot enter a pass unseen.
#[inline]
pub fn as_gradient(mut grad: Tensor) -> Tensor {
    set_tag(&mut grad, Tag { origin: Origin::Gradient, ..Tag::default() });
    grad
}
