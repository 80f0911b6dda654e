//! The update of Adagrad.

use super::precision::{WeightDecay, finite, least_root, specialized, squarable};
use super::rules::Target;
use crate::Tensor;
use crate::expr::{Run, Scalar, with_scalar};

/// One step of Adagrad.
#[derive(Clone, Copy, Debug)]
pub struct AdagradStep {
    /// The learning rate, after its decay.
    pub lr: f64,
    /// The share of the parameter that is added to the gradient.
    pub weight_decay: f64,
    /// What the sum of squares starts from.
    pub initial_sum: f64,
    /// Added to the denominator.
    pub eps: f64,
    /// The number of this step, from 1.
    pub step: usize,
}

impl AdagradStep {
    /// The state is the sum of squares, or zeros before the first step.
    pub fn apply(self, Target { param, state, guard }: Target<'_>, grad: &Tensor) {
        let ([sum], dtype) = (state, param.dtype()) else {
            unreachable!("Adagrad keeps one tensor")
        };
        with_scalar!(param.device(), dtype, S => {
            let [lr, initial, eps] = [self.lr, self.initial_sum, self.eps].map(S::number);
            let weight = WeightDecay::<S>::new(dtype, self.lr, self.weight_decay, 0.0, self.step);
            let least_root = least_root::<S>(1.0);
            specialized!(DECAYS = self.weight_decay != 0.0 => {
                S::update([param, sum], grad, guard, #[inline(always)] move |[p, sum], g: S| {
                    let g = squarable(weight.join::<DECAYS>(g, p));
                    let sum = finite(sum.raised_to(initial) + g * g).flushed();
                    let root = (sum.sqrt() + eps).raised_to(least_root);
                    [weight.step::<DECAYS>(p, -lr * (g / root)), sum]
                });
            });
        });
    }
}
