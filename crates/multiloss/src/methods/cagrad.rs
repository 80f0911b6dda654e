//! Conflict-averse gradient descent.

use super::{positive, uniform};
use crate::solve::{Matrix, min_norm_weights};
use crate::{Aggregator, Gramian};

/// The root search needs about ten steps.
const MOST_STEPS: usize = 100;

/// CAGrad: of the vectors within `c · ‖g₀‖` of the mean gradient `g₀`, the best for the worst loss.
///
/// That is `g₀ + c ‖g₀‖ · g / ‖g‖`, where `g` minimises `g · g₀ + c ‖g₀‖ ‖g‖` in the convex hull of
/// the gradients. For `c < 1` it still descends the mean loss. It is not rescaled by `1 + c` or
/// `1 + c²`, as some implementations do.
///
/// Liu et al., *Conflict-Averse Gradient Descent for Multi-task Learning*, 2021, arXiv:2110.14048.
#[derive(Clone, Debug)]
pub struct CaGrad {
    c: f64,
    norm_eps: f64,
}

impl CaGrad {
    /// At `c = 0` this is the mean, and it nears MGDA's direction as `c` grows. 0.5 is usual.
    #[track_caller]
    pub fn new(c: f64) -> Self {
        assert!(c >= 0.0 && c.is_finite(), "CaGrad::new: needs a finite c of 0 or more, not {c}");
        Self { c, norm_eps: 1e-4 }
    }

    /// The result is zero if `trace(G)` or `‖g‖ / √trace(G)` is under this. The default is `1e-4`.
    #[must_use]
    #[track_caller]
    pub fn norm_eps(self, norm_eps: f64) -> Self {
        Self { norm_eps: positive("CaGrad::norm_eps", norm_eps), ..self }
    }
}

impl Aggregator for CaGrad {
    fn weights(&mut self, gramian: &Gramian) -> Vec<f64> {
        let products = gramian.with_unit_trace(self.norm_eps);
        let mean = uniform(gramian.loss_count());
        let (overlaps, mean_norm) = (products.times(&mean), products.norm_of(&mean));
        let problem = Problem { products, overlaps, mean_norm, radius: self.c * mean_norm };
        let best = problem.minimum(self.norm_eps);
        if best.norm < self.norm_eps {
            return vec![0.0; mean.len()];
        }
        let factor = problem.radius / best.norm;
        mean.iter().zip(best.weights).map(|(mean, weight)| mean + factor * weight).collect()
    }
}

/// Minimising `g · g₀ + radius · ‖g‖` over the convex hull of gradients no longer than 1.
struct Problem {
    products: Matrix,
    /// Each `gᵢ · g₀`.
    overlaps: Vec<f64>,
    mean_norm: f64,
    radius: f64,
}

/// A point `g` of the hull.
struct Point {
    weights: Vec<f64>,
    norm: f64,
}

impl Problem {
    /// The minimum or, if that is shorter than `least_norm`, some point that is shorter too.
    ///
    /// The minimum is the fixed point of [`Self::guess_norm`]. `n / guess_norm(n).norm` grows with
    /// `n`, so regula falsi (the Illinois variant) finds where it is 1.
    fn minimum(&self, least_norm: f64) -> Point {
        if self.radius <= f64::EPSILON * self.mean_norm {
            return self.worst_vertex();
        }
        let mut point = self.guess_norm(least_norm);
        if point.norm <= least_norm {
            return point;
        }
        let mut other = (1.0, 1.0 / self.guess_norm(1.0).norm.max(least_norm) - 1.0);
        let mut latest = (least_norm, least_norm / point.norm - 1.0);
        for _ in 0..MOST_STEPS {
            let n = (latest.0 * other.1 - other.0 * latest.1) / (other.1 - latest.1);
            if latest.1.abs() < 1e-13 || n == latest.0 || !n.is_finite() {
                break;
            }
            point = self.guess_norm(n);
            let excess = n / point.norm.max(least_norm) - 1.0;
            let has_crossed = (excess < 0.0) != (latest.1 < 0.0);
            other = if has_crossed { latest } else { (other.0, other.1 / 2.0) };
            latest = (n, excess);
        }
        point
    }

    /// The minimum with `‖g‖` replaced by the parabola `(‖g‖² / n + n) / 2`, which touches it at
    /// `‖g‖ = n`. Completing the square leaves the shortest `g + shift · g₀`.
    fn guess_norm(&self, n: f64) -> Point {
        let shift = n / self.radius;
        let common = (shift * self.mean_norm).powi(2);
        let shifted = Matrix::new(self.overlaps.len(), |i, j| {
            self.products[(i, j)] + shift * (self.overlaps[i] + self.overlaps[j]) + common
        });
        self.point(min_norm_weights(&shifted))
    }

    /// The minimum for a radius of 0.
    fn worst_vertex(&self) -> Point {
        let losses = 0..self.overlaps.len();
        let worst = losses.clone().min_by(|&i, &j| self.overlaps[i].total_cmp(&self.overlaps[j]));
        self.point(losses.map(|i| f64::from(Some(i) == worst)).collect())
    }

    fn point(&self, weights: Vec<f64>) -> Point {
        Point { norm: self.products.norm_of(&weights), weights }
    }
}
