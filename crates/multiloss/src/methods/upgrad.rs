//! Unconflicting projection of gradients.

use super::positive;
use crate::solve::{Matrix, nonnegative_minimum};
use crate::{Aggregator, Gramian};

/// UPGrad: the mean of the gradients, each projected onto the cone that conflicts with no loss.
///
/// With `Ĝ = G / trace(G)`, the projection of `gᵢ` has the weights `v ≥ eᵢ` that minimise
/// `vᵀ(Ĝ + reg_eps · I)v`.
///
/// Quinton and Rey, *Jacobian Descent for Multi-Objective Optimization*, 2024, arXiv:2406.16232.
#[derive(Clone, Debug)]
pub struct UpGrad {
    norm_eps: f64,
    reg_eps: f64,
}

impl UpGrad {
    /// With both thresholds at `1e-4`.
    pub fn new() -> Self {
        Self { norm_eps: 1e-4, reg_eps: 1e-4 }
    }

    /// If the squared norms of the gradients add up to less than this, the result is their mean.
    #[must_use]
    #[track_caller]
    pub fn norm_eps(self, norm_eps: f64) -> Self {
        Self { norm_eps: positive("UpGrad::norm_eps", norm_eps), ..self }
    }

    /// What is added to the diagonal of `Ĝ`, to make the weights unique.
    #[must_use]
    #[track_caller]
    pub fn reg_eps(self, reg_eps: f64) -> Self {
        Self { reg_eps: positive("UpGrad::reg_eps", reg_eps), ..self }
    }
}

impl Default for UpGrad {
    fn default() -> Self {
        Self::new()
    }
}

impl Aggregator for UpGrad {
    fn weights(&mut self, gramian: &Gramian) -> Vec<f64> {
        let (losses, products) = (gramian.loss_count(), gramian.with_unit_trace(self.norm_eps));
        let regular =
            Matrix::new(losses, |i, j| products[(i, j)] + self.reg_eps * f64::from(i == j));
        let mut sum = vec![1.0; losses];
        for i in 0..losses {
            let pull: Vec<f64> = regular.row(i).iter().map(|product| -product).collect();
            let excess = nonnegative_minimum(&regular, &pull);
            sum.iter_mut().zip(excess).for_each(|(sum, excess)| *sum += excess);
        }
        sum.iter().map(|sum| sum / losses as f64).collect()
    }
}
