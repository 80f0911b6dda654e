//! Learning rates as functions of the step and of the batch size.

use std::f64::consts::PI;
use std::fmt;
use std::panic::RefUnwindSafe;

use crate::range;

/// How the learning rate varies with the step. It has no state but the optimizer's step count.
///
/// ```
/// # use gradwright_optim::*;
/// let schedule = Schedule::cosine(90, 0.0).warmup(10, 0.0);
/// assert_eq!([0, 5, 10, 100].map(|step| schedule.rate(1.0, step)), [0.0, 0.5, 1.0, 0.0]);
/// let optimizer = AdamW::new(1e-3).schedule(schedule);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    warmup_steps: usize,
    start_factor: f64,
    decay: Decay,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Decay {
    None,
    Cosine { steps: usize, min_lr: f64 },
    Step { every: usize, gamma: f64 },
    Linear { steps: usize, factors: [f64; 2] },
    MultiStep { milestones: &'static [usize], gamma: f64 },
    OneCycle { peak: f64, last: f64, factors: [f64; 2] },
    Custom(Factor),
}

/// A user's function from the step to the factor on the rate. It equals only itself.
#[derive(Clone, Copy)]
struct Factor(&'static (dyn Fn(usize) -> f64 + Send + Sync + RefUnwindSafe));

impl PartialEq for Factor {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl fmt::Debug for Factor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a closure")
    }
}

/// Half a cosine between two values, at a `progress` from 0 to 1.
fn annealed(from: f64, to: f64, progress: f64) -> f64 {
    to + (from - to) * (1.0 + (PI * progress).cos()) / 2.0
}

impl Schedule {
    /// The base rate at every step.
    pub fn constant() -> Self {
        Self { warmup_steps: 0, start_factor: 1.0, decay: Decay::None }
    }

    /// Half a cosine from the base rate down to `min_lr`, which it reaches after `steps` and keeps.
    ///
    /// A [group's factor](crate::Group::lr_scale) scales the whole curve, so that a slow group
    /// stays slow. Under PyTorch's `CosineAnnealingLR`, every group ends at the same minimum.
    #[track_caller]
    pub fn cosine(steps: usize, min_lr: f64) -> Self {
        let steps = range::count("Schedule::cosine: steps", steps);
        let min_lr = range::non_negative("Schedule::cosine: min_lr", min_lr);
        Self { decay: Decay::Cosine { steps, min_lr }, ..Self::constant() }
    }

    /// Multiplies the rate by `gamma` after each `every` steps.
    #[track_caller]
    pub fn step(every: usize, gamma: f64) -> Self {
        let every = range::count("Schedule::step: every", every);
        let gamma = range::non_negative("Schedule::step: gamma", gamma);
        Self { decay: Decay::Step { every, gamma }, ..Self::constant() }
    }

    /// A line from `start_factor` times the base rate to `end_factor` times it, which it reaches
    /// after `steps` and keeps. It is PyTorch's `LinearLR`.
    #[track_caller]
    pub fn linear(steps: usize, start_factor: f64, end_factor: f64) -> Self {
        let steps = range::count("Schedule::linear: steps", steps);
        let factors = [
            range::non_negative("Schedule::linear: start_factor", start_factor),
            range::non_negative("Schedule::linear: end_factor", end_factor),
        ];
        Self { decay: Decay::Linear { steps, factors }, ..Self::constant() }
    }

    /// Multiplies the rate by `gamma` at each of the `milestones`, like PyTorch's `MultiStepLR`.
    ///
    /// A schedule is `Copy`, so their copy is kept until the program ends.
    #[track_caller]
    pub fn multi_step(milestones: &[usize], gamma: f64) -> Self {
        let gamma = range::non_negative("Schedule::multi_step: gamma", gamma);
        let milestones = milestones.to_vec().leak();
        Self { decay: Decay::MultiStep { milestones, gamma }, ..Self::constant() }
    }

    /// Half a cosine from the base rate over `div_factor` up to the base rate, in the share
    /// `pct_start` of `steps`. Another goes down to the first rate over `final_div_factor`, which
    /// the last step reaches and later ones keep.
    ///
    /// It is PyTorch's `OneCycleLR` without `cycle_momentum`, whose defaults are 0.3, 25 and 1e4.
    #[track_caller]
    pub fn one_cycle(steps: usize, pct_start: f64, div_factor: f64, final_div_factor: f64) -> Self {
        let steps = range::count("Schedule::one_cycle: steps", steps) as f64;
        let peak = range::fraction("Schedule::one_cycle: pct_start", pct_start) * steps - 1.0;
        assert!(
            div_factor > 0.0 && final_div_factor > 0.0,
            "Schedule::one_cycle: both factors must be above 0, not {div_factor} and {final_div_factor}"
        );
        let factors = [div_factor.recip(), (div_factor * final_div_factor).recip()];
        Self { decay: Decay::OneCycle { peak, last: steps - 1.0, factors }, ..Self::constant() }
    }

    /// The base rate times `factor(step)`, like PyTorch's `LambdaLR`. The factor must depend on the
    /// step alone. A step panics, before it changes anything, if it is negative or not finite.
    ///
    /// A schedule is `Copy`, so the closure is kept until the program ends.
    pub fn from_fn(factor: impl Fn(usize) -> f64 + Send + Sync + RefUnwindSafe + 'static) -> Self {
        Self { decay: Decay::Custom(Factor(Box::leak(Box::new(factor)))), ..Self::constant() }
    }

    /// Puts `steps` before this schedule, in which the rate rises linearly from `start_factor`
    /// times the base rate.
    #[track_caller]
    pub fn warmup(self, steps: usize, start_factor: f64) -> Self {
        let start_factor = range::fraction("Schedule::warmup: start_factor", start_factor);
        Self { warmup_steps: steps, start_factor, ..self }
    }

    /// The rate that `step`, counted from 0, uses when the base rate is `lr`.
    pub fn rate(&self, lr: f64, step: usize) -> f64 {
        let Some(step) = step.checked_sub(self.warmup_steps) else {
            let progress = step as f64 / self.warmup_steps as f64;
            return lr * (self.start_factor + (1.0 - self.start_factor) * progress);
        };
        match self.decay {
            Decay::None => lr,
            Decay::Cosine { steps, min_lr } => {
                let angle = PI * step.min(steps) as f64 / steps as f64;
                min_lr + (lr - min_lr) * (1.0 + angle.cos()) / 2.0
            }
            Decay::Step { every, gamma } => lr * gamma.powf((step / every) as f64),
            Decay::Linear { steps, factors: [start, end] } => {
                let progress = step.min(steps) as f64 / steps as f64;
                lr * (start * (1.0 - progress) + end * progress)
            }
            Decay::MultiStep { milestones, gamma } => {
                lr * gamma.powf(milestones.iter().filter(|&&at| at <= step).count() as f64)
            }
            Decay::OneCycle { peak, last, factors: [start, end] } => match step as f64 {
                step if step < peak => lr * annealed(start, 1.0, step / peak),
                step if step == peak => lr,
                step if step < last => lr * annealed(1.0, end, (step - peak) / (last - peak)),
                _ => lr * end,
            },
            Decay::Custom(Factor(factor)) => lr * factor(step),
        }
    }

    /// Panics if a user's closure gives no rate for `step`.
    #[track_caller]
    pub(crate) fn expect_rate(&self, step: usize) {
        if let Decay::Custom(_) = self.decay {
            let what = format!("step: the schedule's factor at step {step}");
            range::non_negative(&what, self.rate(1.0, step));
        }
    }
}

/// A rule for carrying a tuned learning rate over to another batch size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BatchScaling {
    /// In proportion to the batch: the usual rule for SGD.
    Linear,
    /// In proportion to its square root: the usual rule for Adam and LAMB.
    SquareRoot,
}

impl BatchScaling {
    /// The rate for `batch`, given that `lr` suits `tuned_batch`.
    #[track_caller]
    pub fn scale(self, lr: f64, tuned_batch: usize, batch: usize) -> f64 {
        let ratio = range::count("the batch", batch) as f64
            / range::count("the tuned batch", tuned_batch) as f64;
        match self {
            Self::Linear => lr * ratio,
            Self::SquareRoot => lr * ratio.sqrt(),
        }
    }
}
