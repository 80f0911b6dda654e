//! Limiting gradients before a step.

use gradwright_autodiff::__private::Collect;
use gradwright_autodiff::__private::tensor::update as kernels;
use gradwright_autodiff::{Grads, Tensor};

use crate::range;

/// A way to measure gradients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Norm {
    /// The sum of the magnitudes.
    L1,
    /// The Euclidean length.
    L2,
    /// The largest magnitude.
    Inf,
}

impl Norm {
    pub(crate) fn of<'a>(self, tensors: impl Iterator<Item = &'a Tensor>) -> f64 {
        self.combine(tensors.map(|tensor| match self {
            Self::L1 => kernels::sum_of_abs(tensor),
            Self::L2 => kernels::sum_of_squares(tensor).sqrt(),
            Self::Inf => kernels::max_abs(tensor),
        }))
    }

    /// The norm of a whole, from the norms of its parts.
    #[doc(hidden)]
    pub fn combine(self, parts: impl IntoIterator<Item = f64>) -> f64 {
        let parts = parts.into_iter();
        match self {
            Self::L1 => parts.fold(0.0, |sum, part| sum + part),
            Self::L2 => parts.fold(0.0, |sum, part| sum + part * part).sqrt(),
            Self::Inf => parts.fold(0.0, |a, b| if b > a || b.is_nan() { b } else { a }),
        }
    }
}

/// The norm of all present gradients, taken as one vector.
pub fn grad_norm(grads: &Grads, norm: Norm) -> f64 {
    norm.of(grads.iter().map(|(_, grad)| grad))
}

/// Scales all gradients by one factor, so that their joint L2 norm is at most `max_norm`.
///
/// Returns the norm before clipping. If that is not finite, neither are the gradients afterwards:
/// skip the step with [`Grads::clear`].
#[track_caller]
pub fn clip_grad_norm(grads: &mut Grads, max_norm: f64) -> f64 {
    clip_grad_norm_by(grads, max_norm, Norm::L2)
}

/// [`clip_grad_norm`] under any [`Norm`].
#[track_caller]
pub fn clip_grad_norm_by(grads: &mut Grads, max_norm: f64, norm: Norm) -> f64 {
    let total = grad_norm(grads, norm);
    clip_to_total(grads, max_norm, total);
    total
}

/// Clips gradients that are all or part of a whole whose norm is `total`.
#[track_caller]
pub fn clip_to_total(grads: &mut Grads, max_norm: f64, total: f64) {
    range::limit("max_norm", max_norm);
    for_each_grad(grads, |grad| shrink(grad, max_norm, total));
}

/// Scales each gradient by a factor of its own, so that its L2 norm is at most `max_norm`.
///
/// Unlike [`clip_grad_norm`], this changes the direction of the step.
#[track_caller]
pub fn clip_each_grad_norm(grads: &mut Grads, max_norm: f64) {
    range::limit("max_norm", max_norm);
    for_each_grad(grads, |grad| shrink(grad, max_norm, kernels::sum_of_squares(grad).sqrt()));
}

/// Clamps every element of every gradient to `-limit..=limit`.
#[track_caller]
pub fn clip_grad_value(grads: &mut Grads, limit: f64) {
    range::limit("the limit of clip_grad_value", limit);
    for_each_grad(grads, |grad| kernels::clamp(grad, limit));
}

fn shrink(grad: &mut Tensor, max_norm: f64, norm: f64) {
    let factor = max_norm / (norm + 1e-6);
    if factor < 1.0 || factor.is_nan() {
        kernels::scale(grad, factor);
    }
}

fn for_each_grad(grads: &mut Grads, mut edit: impl FnMut(&mut Tensor)) {
    for slot in grads.index().slots() {
        if let Some(grad) = grads.slot_mut(slot) {
            edit(grad);
        }
    }
}
