//! Lowering the learning rate when a metric stops improving.

use gradwright_autodiff::{Param, Tensor};

use crate::reader::Reader;
use crate::state::on_host;
use crate::{Optimizer, StateError, range};

const BEST: &str = "best";
const BAD: &str = "num_bad_epochs";
const COOLING: &str = "cooldown_counter";

/// Lowers an optimizer's base rate when a metric has stopped improving, as PyTorch's
/// `ReduceLROnPlateau`. A [`Schedule`](crate::Schedule) and groups apply on top.
///
/// ```
/// # use gradwright_optim::*;
/// let (mut optimizer, mut plateau) = (Sgd::new(1.0), Plateau::min().factor(0.5).patience(1));
/// for loss in [3.0, 2.0, 2.5, 2.1] {
///     plateau.step(&mut optimizer, loss);
/// }
/// assert_eq!(optimizer.lr(), 0.5);
/// ```
#[derive(Clone, Debug)]
pub struct Plateau {
    maximizes: bool,
    factor: f64,
    patience: usize,
    threshold: f64,
    is_relative: bool,
    cooldown: usize,
    min_lr: f64,
    eps: f64,
    best: Option<f64>,
    /// The calls since the metric improved, or since the last cooldown.
    bad: usize,
    /// The calls that are left of the cooldown.
    cooling: usize,
}

impl Plateau {
    /// For a metric that should fall, such as a loss, with PyTorch's defaults.
    pub fn min() -> Self {
        Self {
            maximizes: false,
            factor: 0.1,
            patience: 10,
            threshold: 1e-4,
            is_relative: true,
            cooldown: 0,
            min_lr: 0.0,
            eps: 1e-8,
            best: None,
            bad: 0,
            cooling: 0,
        }
    }

    /// For a metric that should rise, such as an accuracy.
    pub fn max() -> Self {
        Self { maximizes: true, ..Self::min() }
    }

    /// What the rate is multiplied by, below 1. The default is 0.1.
    #[track_caller]
    pub fn factor(self, factor: f64) -> Self {
        assert!((0.0..1.0).contains(&factor), "factor must be 0 or more and below 1, not {factor}");
        Self { factor, ..self }
    }

    /// How many calls without an improvement pass before the next lowers the rate. The default is 10.
    pub fn patience(self, patience: usize) -> Self {
        Self { patience, ..self }
    }

    /// The share of the best value by which a metric must beat it. The default is 1e-4.
    #[track_caller]
    pub fn threshold(self, threshold: f64) -> Self {
        Self { threshold: range::non_negative("threshold", threshold), is_relative: true, ..self }
    }

    /// A margin in the metric's own units instead, which suits one that may be negative.
    #[track_caller]
    pub fn absolute_threshold(self, threshold: f64) -> Self {
        Self { is_relative: false, ..self.threshold(threshold) }
    }

    /// How many calls after a change do not count against the patience. The default is 0.
    pub fn cooldown(self, cooldown: usize) -> Self {
        Self { cooldown, ..self }
    }

    /// The lowest base rate. The default is 0.
    #[track_caller]
    pub fn min_lr(self, min_lr: f64) -> Self {
        Self { min_lr: range::non_negative("min_lr", min_lr), ..self }
    }

    /// A change of the rate that is no larger than this is not made. The default is 1e-8.
    #[track_caller]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: range::non_negative("eps", eps), ..self }
    }

    /// Notes one value of the metric, and returns whether that lowered the rate. A value that is not
    /// finite is no improvement. Every rank must give the same value.
    pub fn step(&mut self, optimizer: &mut dyn Optimizer, metric: f64) -> bool {
        if metric.is_finite() && self.best.is_none_or(|best| self.beats(metric, best)) {
            (self.best, self.bad) = (Some(metric), 0);
        } else {
            self.bad += 1;
        }
        if self.cooling > 0 {
            (self.cooling, self.bad) = (self.cooling - 1, 0);
        }
        if self.bad <= self.patience {
            return false;
        }
        (self.cooling, self.bad) = (self.cooldown, 0);
        let old = optimizer.state().lr;
        let new = (old * self.factor).max(self.min_lr);
        let lowers = old - new > self.eps;
        if lowers {
            optimizer.set_lr(new);
        }
        lowers
    }

    fn beats(&self, metric: f64, best: f64) -> bool {
        let margin = if self.maximizes { self.threshold } else { -self.threshold };
        let bar = if self.is_relative { best * (1.0 + margin) } else { best + margin };
        if self.maximizes { metric > bar } else { metric < bar }
    }

    /// What a checkpoint needs, as a section of its own. The rate is in the optimizer's state.
    pub fn named_state(&self) -> Vec<(String, Tensor)> {
        let counts = [(BAD, self.bad), (COOLING, self.cooling)];
        let counts = counts.map(|(name, count)| (name.to_owned(), on_host(count as i64)));
        counts.into_iter().chain(self.best.map(|best| (BEST.to_owned(), on_host(best)))).collect()
    }

    /// Replaces the state by one from [`named_state`](Self::named_state). After an error nothing has
    /// changed.
    pub fn load_state(&mut self, tensors: &[(String, Tensor)]) -> Result<(), StateError> {
        let mut reader = Reader::new(tensors);
        let (bad, cooling) = (reader.count(BAD), reader.count(COOLING));
        let has_best = tensors.iter().any(|(name, _)| name == BEST);
        let best = has_best.then(|| reader.tensor(BEST, &[])).flatten();
        reader.finish(&None::<Param>)?;
        let best = best.map(|best| best.item::<f64>()).filter(|best| best.is_finite());
        (self.best, self.bad, self.cooling) = (best, bad, cooling);
        Ok(())
    }
}
