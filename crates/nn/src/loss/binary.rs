//! The loss for independent yes-or-no answers.

use gradwright::{Reduction, Tensor, graph};

use super::{expect_alike, reduce, widened};

/// Above this, `softplus(x)` equals `x` even in `f64`.
const SOFTPLUS_IS_LINEAR: f64 = 40.0;

/// The mean [`BceWithLogits`] loss over all elements.
#[graph]
#[track_caller]
pub fn bce_with_logits(logits: &Tensor, target: &Tensor) -> Tensor {
    BceWithLogits::new().loss(logits, target)
}

/// Binary cross-entropy from logits `x`, against probabilities `t` of the same shape:
/// `-weight·(pos_weight·t·ln σ(x) + (1 - t)·ln σ(-x))`.
#[derive(Clone, Debug, Default)]
pub struct BceWithLogits {
    reduction: Reduction,
    weight: Option<Tensor>,
    pos_weight: Option<Tensor>,
}

impl BceWithLogits {
    /// The mean over all elements, with both weights 1.
    pub fn new() -> Self {
        Self::default()
    }

    /// How the elements' terms are combined. The mean divides by their number, not their weights.
    #[must_use]
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }

    /// A weight for each term, broadcast to the shape of the logits.
    #[must_use]
    pub fn weight(self, weight: &Tensor) -> Self {
        Self { weight: Some(weight.clone()), ..self }
    }

    /// A weight for the positive part of each term, broadcast to the shape of the logits.
    #[must_use]
    pub fn pos_weight(self, pos_weight: &Tensor) -> Self {
        Self { pos_weight: Some(pos_weight.clone()), ..self }
    }
}

#[graph]
impl BceWithLogits {
    /// The loss. Both arguments take a gradient.
    #[track_caller]
    pub fn loss(&self, logits: &Tensor, target: &Tensor) -> Tensor {
        expect_alike("bce_with_logits", logits, target);
        let (logits, target) = (&widened(logits), &widened(target));
        let mut terms = match &self.pos_weight {
            Some(pos_weight) => {
                expect_broadcast("pos_weight", pos_weight.shape(), logits.shape());
                weighed_terms(logits, target, pos_weight)
            }
            None => plain_terms(logits, target),
        };
        if let Some(weight) = &self.weight {
            expect_broadcast("weight", weight.shape(), logits.shape());
            terms *= weight;
        }
        reduce(terms, self.reduction)
    }
}

#[graph(fuse)]
#[track_caller]
fn plain_terms(logits: &Tensor, target: &Tensor) -> Tensor {
    cost(&-logits, target) + cost(logits, &(1.0 - target))
}

#[graph(fuse)]
#[track_caller]
fn weighed_terms(logits: &Tensor, target: &Tensor, pos_weight: &Tensor) -> Tensor {
    cost(&-logits, target) * pos_weight + cost(logits, &(1.0 - target))
}

/// The cost of an answer that has these odds against it, times its `share` of the target. An
/// infinite cost counts for nothing if the target rules its answer out.
#[graph(fuse)]
#[track_caller]
fn cost(against: &Tensor, share: &Tensor) -> Tensor {
    let cost = against.softplus(1.0, SOFTPLUS_IS_LINEAR);
    cost.masked_fill(&cost.eq(f64::INFINITY).logical_and(&share.eq(0)), 0.0) * share
}

/// A weight may be repeated to fit the logits, but never the logits to fit a weight.
#[track_caller]
fn expect_broadcast(name: &str, weight: &[usize], logits: &[usize]) {
    let mut sizes = weight.iter().rev().zip(logits.iter().rev());
    assert!(
        weight.len() <= logits.len() && sizes.all(|(&size, &needed)| size == 1 || size == needed),
        "bce_with_logits: {name} {weight:?} does not broadcast to the logits {logits:?}"
    );
}
