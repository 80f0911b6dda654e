//! Limiting gradients before a step.

use gradwright_autodiff::__internal::Collect;
use gradwright_autodiff::__internal::tensor::{
    Measure, clamp_in_place, measure_each, scale_in_place, together,
};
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

/// The norm of all present gradients, taken as one vector.
///
/// If the gradients are sharded over ranks it covers all shards, so every rank must call it.
pub fn grad_norm(grads: &Grads, norm: Norm) -> f64 {
    let total = |measure| {
        grads
            .ranks()
            .sum_over_shards(by_slot(grads, measure).iter().fold(0.0, |sum, own| sum + own))
    };
    match norm {
        Norm::L1 => total(Measure::Magnitudes),
        Norm::L2 => total(Measure::Squares).sqrt(),
        // Shards can only be summed, but each tensor has one owner, whose value the sum then is.
        Norm::Inf => (by_slot(grads, Measure::Largest).into_iter())
            .map(|largest| grads.ranks().sum_over_shards(largest))
            .fold(0.0, |a, b| if b > a || b.is_nan() { b } else { a }),
    }
}

/// Scales all gradients by one factor, so that their joint L2 norm is at most `max_norm`.
///
/// Returns the norm before clipping. If that is not finite, a step will refuse the gradients: skip
/// it with [`Grads::clear`]. Every clipping panics on gradients that have yet to be reduced over ranks.
///
/// ```
/// # extern crate gradwright_autodiff as gradwright;
/// # use gradwright::*;
/// # use gradwright_optim::*;
/// let w = Param::new(Tensor::from_vec(vec![1.5f32, 2.0], [2]));
/// let mut grads = Grads::new(&w);
/// forward!((&w * &w).sum(..)).backward(&mut grads);
/// assert_eq!(clip_grad_norm(&mut grads, 1.0), 5.0);
/// assert_eq!(format!("{:.2}", grads.of(&w).unwrap()), "tensor([0.60, 0.80])");
/// ```
#[track_caller]
pub fn clip_grad_norm(grads: &mut Grads, max_norm: f64) -> f64 {
    clip_grad_norm_by(grads, max_norm, Norm::L2)
}

/// [`clip_grad_norm`] under any [`Norm`].
#[track_caller]
pub fn clip_grad_norm_by(grads: &mut Grads, max_norm: f64, norm: Norm) -> f64 {
    range::limit("max_norm", max_norm);
    grads.expect_reduced("clip_grad_norm");
    let total = grad_norm(grads, norm);
    for_each_grad(grads, |grad| shrink(grad, max_norm, total));
    total
}

/// Scales each gradient by a factor of its own, so that its L2 norm is at most `max_norm`.
///
/// Unlike [`clip_grad_norm`], this changes the direction of the step.
#[track_caller]
pub fn clip_each_grad_norm(grads: &mut Grads, max_norm: f64) {
    range::limit("max_norm", max_norm);
    grads.expect_reduced("clip_each_grad_norm");
    let mut squares = measure_present(grads, Measure::Squares).into_iter();
    for_each_grad(grads, |grad| {
        shrink(grad, max_norm, squares.next().expect("one for each").sqrt())
    });
}

/// Clamps every element of every gradient to `-limit..=limit`.
#[track_caller]
pub fn clip_grad_value(grads: &mut Grads, limit: f64) {
    range::limit("the limit of clip_grad_value", limit);
    grads.expect_reduced("clip_grad_value");
    for_each_grad(grads, |grad| clamp_in_place(grad, limit));
}

fn shrink(grad: &mut Tensor, max_norm: f64, norm: f64) {
    let factor = max_norm / (norm + 1e-6);
    // A NaN is left where it is, so that the step can name its parameter.
    if factor < 1.0 {
        scale_in_place(grad, factor);
    }
}

/// The edit must leave a 0 as it is.
fn for_each_grad(grads: &mut Grads, mut edit: impl FnMut(&mut Tensor)) {
    together(|| {
        for slot in grads.index().slots() {
            if let Some(grad) = grads.elements_mut(slot) {
                edit(grad);
            }
        }
    });
}

/// One measure of each slot's gradient, or 0 where there is none, with one wait for all.
#[track_caller]
fn by_slot(grads: &Grads, measure: Measure) -> Vec<f64> {
    let mut present = measure_present(grads, measure).into_iter();
    grads
        .index()
        .slots()
        .map(|slot| grads.elements(slot).and_then(|_| present.next()).unwrap_or(0.0))
        .collect()
}

#[track_caller]
fn measure_present(grads: &Grads, measure: Measure) -> Vec<f64> {
    grads.expect_whole("grad_norm");
    measure_each(measure, grads.index().slots().filter_map(|slot| grads.elements(slot)))
}
