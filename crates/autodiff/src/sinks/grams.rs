//! The inner products of the losses' gradients for each parameter, from factors where those serve.

use std::ops::Range;

use gradwright_tensor::Tensor;
use gradwright_tensor::internal::{Measure, Readings, UnreadGram};

use super::held::{Family, Held};

/// One parameter's products, on their way to the host.
enum Gram<'a> {
    Known(Vec<f64>),
    /// At these places among the readings.
    Unread(Range<usize>),
    FromFactors(Family<'a>, UnreadGram),
}

impl<'a> Gram<'a> {
    fn start(readings: &mut Readings, grads: &[&'a Held]) -> Self {
        let from_factors = Family::of(grads).and_then(|family| match family.start_gram(readings) {
            Some(unread) => Some(Self::FromFactors(family, unread)),
            None => family.gram().map(Self::Known),
        });
        from_factors.unwrap_or_else(|| Self::multiplied_out(readings, grads))
    }

    fn multiplied_out(readings: &mut Readings, grads: &[&Held]) -> Self {
        let start = readings.position();
        readings.push_gram(&grads.iter().map(|grad| grad.tensor()).collect::<Vec<_>>());
        Self::Unread(start..readings.position())
    }

    /// `None` if the factors have turned out too inexact.
    fn finish(self, read: &[f64]) -> Option<Vec<f64>> {
        match self {
            Self::Known(products) => Some(products),
            Self::Unread(places) => Some(read[places].to_vec()),
            Self::FromFactors(family, unread) => Some(family.finish_gram(unread.finish(read)?)),
        }
    }
}

/// A row-major square of products for each set of gradients, and the squared norms of `others`.
pub(super) fn grams_and_squares(
    sets: &[Vec<&Held>],
    others: &[&Tensor],
) -> (Vec<Vec<f64>>, Vec<f64>) {
    let (mut first, mut second) = (Readings::default(), Readings::default());
    first.push_measures(Measure::Squares, others);
    let grams: Vec<Gram<'_>> = sets.iter().map(|grads| Gram::start(&mut first, grads)).collect();
    let mut first = first.read();
    let settled = |(gram, grads): (Gram<'_>, &Vec<&Held>)| {
        gram.finish(&first).map_or_else(|| Gram::multiplied_out(&mut second, grads), Gram::Known)
    };
    let grams: Vec<Gram<'_>> = grams.into_iter().zip(sets).map(settled).collect();
    let second = second.read();
    first.truncate(others.len());
    let products = grams.into_iter().map(|gram| gram.finish(&second).expect("none has factors"));
    (products.collect(), first)
}
