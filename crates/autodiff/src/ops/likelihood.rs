//! The twin of the negative log-likelihood.

use gradwright_tensor::Reduction;
use gradwright_tensor::internal::{expect_nll, nll_divisor};

use super::definitions::likelihood::nll;
use super::*;
use crate::recording::means::Kind;
use crate::recording::{self, WithoutMeans};
use crate::runtime::pullback::Boxed;

#[twins]
impl Twins<'_> {
    /// Each label's entry gets minus its weight. Ignored rows get 0, even if the mean is NaN.
    pub fn fused_nll(
        self,
        target: &Tensor,
        weight: Option<&Tensor>,
        ignore_index: i64,
        reduction: Reduction,
    ) -> (Tensor, Boxed) {
        let x = self.0;
        assert!(
            !weight.is_some_and(takes_gradient),
            "nll_loss: class weights take no gradient. Call `.detach()` on them"
        );
        expect_nll(x, target, weight, ignore_index);
        if reduction != Reduction::None {
            SampleRule::MIXED.expect_apart("nll_loss", [Some(x), Some(target)].into_iter());
        }
        // It is noted as a cross-entropy is, so that micro-batches weigh their labels.
        let whole = WithoutMeans::start();
        let (y, pullback) = nll::__graph(x, target, weight, ignore_index, reduction);
        drop(whole);
        if reduction == Reduction::Mean {
            let divisor = nll_divisor(target, weight, ignore_index);
            let labels = weight.is_none().then(|| target.numel());
            recording::with(|recording| recording.means.note_labels(x, &y, &divisor, labels));
        } else if reduction == Reduction::Sum {
            recording::with(|recording| recording.means.note_loss(x, &y, Kind::Sum, 1.0));
        }
        (y, pullback)
    }
}
