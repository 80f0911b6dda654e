//! The update of each optimizer. The tensors of one call have one shape and one float dtype.

use super::blocks::{apply, apply_to_block, for_each_block};
use super::norms::block_sum_of_squares;
use crate::Tensor;
use crate::dtype::{Raw, with_float};

/// One step of stochastic gradient descent.
#[derive(Clone, Copy, Debug)]
pub struct Sgd {
    /// The learning rate.
    pub lr: f64,
    /// The share of the parameter that is added to the gradient.
    pub weight_decay: f64,
    /// The share of the velocity that is kept.
    pub momentum: f64,
    /// The share of the gradient that is left out of the velocity.
    pub dampening: f64,
    /// Whether to look ahead along the velocity.
    pub nesterov: bool,
}

impl Sgd {
    /// Updates `param`, and the velocity if there is one.
    pub fn apply(self, param: &mut Tensor, grad: &Tensor, velocity: Option<&mut Tensor>) {
        with_float!(param.dtype(), T => {
            let [lr, decay, momentum, share] =
                [self.lr, self.weight_decay, self.momentum, 1.0 - self.dampening].map(T::from_f64);
            let Some(velocity) = velocity else {
                return apply([param], grad, #[inline(always)] move |[p], g: T| {
                    [p - lr * (g + decay * p)]
                });
            };
            apply([param, velocity], grad, #[inline(always)] move |[p, b], g: T| {
                let g = g + decay * p;
                let b = momentum * b + share * g;
                [p - lr * if self.nesterov { g + momentum * b } else { b }, b]
            });
        });
    }
}

/// The running averages that Adam and LAMB share.
#[derive(Clone, Copy, Debug)]
pub struct Moments {
    /// The decay rates of the gradient's average and of its square's.
    pub betas: [f64; 2],
    /// Added to the denominator.
    pub eps: f64,
    /// The number of this step, from 1.
    pub step: usize,
}

/// Defines `$advance(m, v, g) -> [m, v]` and `$direction(m, v)`, the bias-corrected step.
macro_rules! moments {
    ($moments:expr => $advance:ident, $direction:ident) => {
        let Moments { betas: [beta1, beta2], eps, step } = $moments;
        let [bias1, bias2] = [beta1, beta2].map(|beta| 1.0 - beta.powf(step as f64));
        let [keep1, take1, keep2, take2, unbias1, unbias2, eps] =
            [beta1, 1.0 - beta1, beta2, 1.0 - beta2, bias1.recip(), bias2.sqrt().recip(), eps]
                .map(T::from_f64);
        let $advance = move |m: T, v: T, g: T| [keep1 * m + take1 * g, keep2 * v + take2 * g * g];
        let $direction = move |m: T, v: T| m * unbias1 / (v.sqrt() * unbias2 + eps);
    };
}

/// One step of Adam or AdamW.
#[derive(Clone, Copy, Debug)]
pub struct Adam {
    /// The learning rate.
    pub lr: f64,
    /// Adam's weight decay, which is added to the gradient.
    pub coupled_decay: f64,
    /// AdamW's weight decay, which shrinks the parameter.
    pub decoupled_decay: f64,
    /// The averages' settings.
    pub moments: Moments,
}

impl Adam {
    /// Updates `param` and `state`: the two averages and, for AMSGrad, the second's maximum.
    pub fn apply(self, param: &mut Tensor, grad: &Tensor, state: &mut [Tensor]) {
        with_float!(param.dtype(), T => {
            moments!(self.moments => advance, direction);
            let [lr, decay, shrink] =
                [self.lr, self.coupled_decay, 1.0 - self.lr * self.decoupled_decay].map(T::from_f64);
            match state {
                [m, v] => apply([param, m, v], grad, #[inline(always)] move |[p, m, v], g: T| {
                    let [m, v] = advance(m, v, g + decay * p);
                    [shrink * p - lr * direction(m, v), m, v]
                }),
                [m, v, peak] => {
                    apply([param, m, v, peak], grad, #[inline(always)] move |[p, m, v, peak], g: T| {
                        let [m, v] = advance(m, v, g + decay * p);
                        let peak = if peak > v { peak } else { v };
                        [shrink * p - lr * direction(m, peak), m, v, peak]
                    });
                }
                _ => unreachable!("Adam keeps two or three tensors"),
            }
        });
    }
}

/// One step of RMSprop.
#[derive(Clone, Copy, Debug)]
pub struct RmsProp {
    /// The learning rate.
    pub lr: f64,
    /// The share of the parameter that is added to the gradient.
    pub weight_decay: f64,
    /// The decay rate of the averages.
    pub alpha: f64,
    /// Added to the denominator.
    pub eps: f64,
    /// The share of the velocity that is kept.
    pub momentum: f64,
    /// Whether the state holds the gradient's average.
    pub centered: bool,
}

impl RmsProp {
    /// Updates `param` and `state`: the average square, the average if centred, and the velocity
    /// if there is momentum.
    pub fn apply(self, param: &mut Tensor, grad: &Tensor, state: &mut [Tensor]) {
        with_float!(param.dtype(), T => {
            let [lr, decay, keep, take, eps, momentum] =
                [self.lr, self.weight_decay, self.alpha, 1.0 - self.alpha, self.eps, self.momentum]
                    .map(T::from_f64);
            let average = move |old: T, new: T| keep * old + take * new;
            let velocity = move |old: T, new: T| momentum * old + new;
            match state {
                [v] => apply([param, v], grad, #[inline(always)] move |[p, v], g: T| {
                    let g = g + decay * p;
                    let v = average(v, g * g);
                    [p - lr * g / (v.sqrt() + eps), v]
                }),
                [v, m] if self.centered => {
                    apply([param, v, m], grad, #[inline(always)] move |[p, v, m], g: T| {
                        let g = g + decay * p;
                        let (v, m) = (average(v, g * g), average(m, g));
                        [p - lr * g / ((v - m * m).sqrt() + eps), v, m]
                    });
                }
                [v, b] => apply([param, v, b], grad, #[inline(always)] move |[p, v, b], g: T| {
                    let g = g + decay * p;
                    let v = average(v, g * g);
                    let b = velocity(b, g / (v.sqrt() + eps));
                    [p - lr * b, v, b]
                }),
                [v, m, b] => {
                    apply([param, v, m, b], grad, #[inline(always)] move |[p, v, m, b], g: T| {
                        let g = g + decay * p;
                        let (v, m) = (average(v, g * g), average(m, g));
                        let b = velocity(b, g / ((v - m * m).sqrt() + eps));
                        [p - lr * b, v, m, b]
                    });
                }
                _ => unreachable!("RMSprop keeps one to three tensors"),
            }
        });
    }
}

/// One step of LAMB.
#[derive(Clone, Copy, Debug)]
pub struct Lamb {
    /// The learning rate.
    pub lr: f64,
    /// The share of the parameter that is added to the direction.
    pub weight_decay: f64,
    /// The factor by which clipping scales the gradient.
    pub grad_scale: f64,
    /// Whether the step is scaled by the trust ratio.
    pub adapt: bool,
    /// The averages' settings.
    pub moments: Moments,
}

impl Lamb {
    /// Updates `param` and the two averages. The trust ratio needs the whole direction's norm, so
    /// there are two passes, and the gradient's buffer holds the direction between them.
    pub fn apply(self, param: &mut Tensor, mut grad: Tensor, [m, v]: [&mut Tensor; 2]) {
        with_float!(param.dtype(), T => {
            moments!(self.moments => advance, direction);
            let [decay, scale] = [self.weight_decay, self.grad_scale].map(T::from_f64);
            let squares = for_each_block([m, v, &mut grad], param, |mut blocks, p: &[T]| {
                apply_to_block(&mut blocks, p, #[inline(always)] move |[m, v, g], p| {
                    let [m, v] = advance(m, v, scale * g);
                    [m, v, direction(m, v) + decay * p]
                });
                [block_sum_of_squares(p), block_sum_of_squares(blocks[2])]
            });
            let [size, length] = [0, 1].map(|k| squares.iter().map(|s| s[k]).sum::<f64>().sqrt());
            let trust = if self.adapt && size > 0.0 && length > 0.0 { size / length } else { 1.0 };
            let rate = T::from_f64(self.lr * trust);
            apply([param], &grad, #[inline(always)] move |[p], u: T| [p - rate * u]);
        });
    }
}
