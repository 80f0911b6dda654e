//! Impartial multi-task learning.

use crate::solve::{dot, nonzero_eigenpairs};
use crate::{Aggregator, Gramian};

/// IMTL-G: the weights of sum 1 whose result projects equally far onto every gradient's direction.
///
/// They are `v / Σv` for `v = G⁺ (‖g₁‖, …, ‖gₖ‖)`, or zeros if `|Σv| < 1e-12`. Weights can be
/// negative. The pseudo-inverse drops eigenvalues up to `1e-5` of the largest.
///
/// Liu et al., *Towards Impartial Multi-task Learning*, ICLR 2021.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ImtlG {}

impl ImtlG {
    /// IMTL-G has no options.
    pub fn new() -> Self {
        Self {}
    }
}

impl Aggregator for ImtlG {
    fn weights(&mut self, gramian: &Gramian) -> Vec<f64> {
        let products = gramian.scaled();
        let norms: Vec<f64> = (0..gramian.loss_count()).map(|k| products[(k, k)].sqrt()).collect();
        let mut v = vec![0.0; norms.len()];
        for (value, vector) in nonzero_eigenpairs(products) {
            let amount = dot(&vector, &norms) / value;
            v.iter_mut().zip(vector).for_each(|(v, x)| *v += amount * x);
        }
        // The true `v` is this one over the unit. Under 1e-12 here, the sum is rounding error.
        let total: f64 = v.iter().sum();
        let vanishes = total.abs() < 1e-12 * gramian.unit().max(1.0);
        v.iter().map(|v| if vanishes { 0.0 } else { v / total }).collect()
    }
}
