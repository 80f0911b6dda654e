//! The update of each optimizer.

use std::cell::Cell;

use super::precision::{Decay, WeightDecay, finite, least_root, specialized, squarable};
use crate::expr::{Cost, Run, Scalar, Symbol, with_scalar};
use crate::kernels::Measure;
use crate::{DType, Tensor};

/// A parameter to update in place.
pub struct Target<'a> {
    /// Its values.
    pub param: &'a mut Tensor,
    /// The optimizer's tensors for it.
    pub state: &'a mut [Tensor],
    /// On a device, a truth of rank 0 without which neither changes.
    pub guard: Option<&'a Tensor>,
}

/// One step of stochastic gradient descent.
#[derive(Clone, Copy, Debug)]
pub struct SgdStep {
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
    /// The number of this step, from 1.
    pub step: usize,
}

impl SgdStep {
    /// The state is the velocity, if there is one.
    pub fn apply(self, Target { param, state, guard }: Target<'_>, grad: &Tensor) {
        let dtype = param.dtype();
        with_scalar!(param.device(), dtype, S => {
            let [lr, momentum, share] = [self.lr, self.momentum, 1.0 - self.dampening].map(S::number);
            let weight = WeightDecay::<S>::new(dtype, self.lr, self.weight_decay, 0.0, self.step);
            let inertia = Decay::<S>::new(dtype, self.momentum, 1.0 - self.momentum, self.step);
            specialized!(DECAYS = self.weight_decay != 0.0, FAINT = inertia.is_faint => match state {
                [] => S::update([param], grad, guard, #[inline(always)] move |[p], g: S| {
                    [weight.step::<DECAYS>(p, -lr * weight.join::<DECAYS>(g, p))]
                }),
                [b, ..] => S::update([param, b], grad, guard, #[inline(always)] move |[p, b], g: S| {
                    let g = weight.join::<DECAYS>(g, p);
                    let b = inertia.add::<FAINT>(b, share * g);
                    let direction = if self.nesterov { g + momentum * b } else { b };
                    [weight.step::<DECAYS>(p, -lr * direction), b]
                }),
            });
        });
    }
}

/// The running averages that Adam and LAMB share.
#[derive(Clone, Copy, Debug)]
pub struct Averaging {
    /// The decay rates of the gradient's average and of its square's.
    pub betas: [f64; 2],
    /// Added to the denominator.
    pub eps: f64,
    /// The number of this step, from 1.
    pub step: usize,
}

/// [`Averaging`] in one float type.
#[derive(Clone, Copy)]
pub(super) struct Averages<T> {
    decays: [Decay<T>; 2],
    shares: [T; 2],
    unbias: [T; 2],
    eps: T,
    least_root: T,
}

/// `1 − βⁿ` for each. A step asks the same for every parameter, and in a small model that would show.
fn biases(betas: [f64; 2], step: usize) -> [f64; 2] {
    thread_local! {
        static LAST: Cell<([f64; 2], usize, [f64; 2])> = const { Cell::new(([0.0; 2], 0, [0.0; 2])) };
    }
    let (known_betas, known_step, mut biases) = LAST.get();
    if (known_betas, known_step) != (betas, step) {
        biases = betas.map(|beta| 1.0 - beta.powf(step as f64));
        LAST.set((betas, step, biases));
    }
    biases
}

impl<S: Scalar> Averages<S> {
    pub(super) fn new(dtype: DType, Averaging { betas, eps, step }: Averaging) -> Self {
        let [bias1, bias2] = biases(betas, step);
        Self {
            decays: betas.map(|beta| Decay::new(dtype, beta, 1.0 - beta, step)),
            shares: betas.map(|beta| S::number(1.0 - beta)),
            unbias: [bias1.recip(), bias2.sqrt().recip()].map(S::number),
            eps: S::number(eps),
            least_root: least_root(1.0 - betas[1]),
        }
    }

    pub(super) fn are_faint(self) -> bool {
        self.decays.iter().any(|decay| decay.is_faint)
    }

    #[inline(always)]
    pub(super) fn advance<const MAY_BE_FAINT: bool>(self, m: S, v: S, g: S) -> [S; 2] {
        let g = squarable(g);
        [
            self.decays[0].add::<MAY_BE_FAINT>(m, self.shares[0] * g),
            self.decays[1].add::<MAY_BE_FAINT>(v, self.shares[1] * g * g),
        ]
    }

    /// The bias-corrected step.
    #[inline(always)]
    pub(super) fn direction(self, m: S, v: S) -> S {
        m * self.unbias[0] / (v.sqrt() * self.unbias[1] + self.eps).raised_to(self.least_root)
    }
}

/// One step of Adam or AdamW.
#[derive(Clone, Copy, Debug)]
pub struct AdamStep {
    /// The learning rate.
    pub lr: f64,
    /// Adam's weight decay, which is added to the gradient.
    pub coupled_decay: f64,
    /// AdamW's weight decay, which shrinks the parameter.
    pub decoupled_decay: f64,
    /// The averages' settings.
    pub averaging: Averaging,
}

impl AdamStep {
    /// The state is the two averages and, for AMSGrad, the second's maximum.
    pub fn apply(self, Target { param, state, guard }: Target<'_>, grad: &Tensor) {
        let dtype = param.dtype();
        with_scalar!(param.device(), dtype, S => {
            let Self { coupled_decay, decoupled_decay, averaging, .. } = self;
            let (averages, lr) = (Averages::<S>::new(dtype, averaging), S::number(self.lr));
            let weight = WeightDecay::<S>::new(dtype, self.lr, coupled_decay, decoupled_decay, averaging.step);
            let decays = coupled_decay != 0.0 || decoupled_decay != 0.0;
            specialized!(DECAYS = decays, FAINT = averages.are_faint() => match state {
                [m, v] => S::update([param, m, v], grad, guard, #[inline(always)] move |[p, m, v], g: S| {
                    let [m, v] = averages.advance::<FAINT>(m, v, weight.join::<DECAYS>(g, p));
                    [weight.step::<DECAYS>(p, -lr * averages.direction(m, v)), m, v]
                }),
                [m, v, peak] => {
                    S::update([param, m, v, peak], grad, guard, #[inline(always)] move |[p, m, v, peak], g: S| {
                        let [m, v] = averages.advance::<FAINT>(m, v, weight.join::<DECAYS>(g, p));
                        let peak = v.raised_to(peak);
                        [weight.step::<DECAYS>(p, -lr * averages.direction(m, peak)), m, v, peak]
                    });
                }
                _ => unreachable!("Adam keeps two or three tensors"),
            });
        });
    }
}

/// One step of RMSprop.
#[derive(Clone, Copy, Debug)]
pub struct RmsPropStep {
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
    /// The number of this step, from 1.
    pub step: usize,
}

impl RmsPropStep {
    /// The state is the average square, the average if centred, and the velocity
    /// if there is momentum.
    pub fn apply(self, Target { param, state, guard }: Target<'_>, grad: &Tensor) {
        let dtype = param.dtype();
        with_scalar!(param.device(), dtype, S => {
            let [lr, take, eps] = [self.lr, 1.0 - self.alpha, self.eps].map(S::number);
            let weight = WeightDecay::<S>::new(dtype, self.lr, self.weight_decay, 0.0, self.step);
            let [average, inertia] =
                [self.alpha, self.momentum].map(|keep| Decay::<S>::new(dtype, keep, 1.0 - keep, self.step));
            let least_root = least_root::<S>(1.0 - self.alpha);
            let root = move |square: S| (square.sqrt() + eps).raised_to(least_root);
            // Less than one rounding of `v` is noise, and may even be negative.
            let deviation = move |v: S, m: S| root((v - m * m).raised_to(S::EPSILON * v));
            let is_faint = average.is_faint || inertia.is_faint;
            specialized!(DECAYS = self.weight_decay != 0.0, FAINT = is_faint => match state {
                [v] => S::update([param, v], grad, guard, #[inline(always)] move |[p, v], g: S| {
                    let g = squarable(weight.join::<DECAYS>(g, p));
                    let v = average.add::<FAINT>(v, take * (g * g));
                    [weight.step::<DECAYS>(p, -lr * g / root(v)), v]
                }),
                [v, m] if self.centered => {
                    S::update([param, v, m], grad, guard, #[inline(always)] move |[p, v, m], g: S| {
                        let g = squarable(weight.join::<DECAYS>(g, p));
                        let v = average.add::<FAINT>(v, take * (g * g));
                        let m = average.add::<FAINT>(m, take * g);
                        [weight.step::<DECAYS>(p, -lr * g / deviation(v, m)), v, m]
                    });
                }
                [v, b] => S::update([param, v, b], grad, guard, #[inline(always)] move |[p, v, b], g: S| {
                    let g = squarable(weight.join::<DECAYS>(g, p));
                    let v = average.add::<FAINT>(v, take * (g * g));
                    let b = inertia.add::<FAINT>(b, g / root(v));
                    [weight.step::<DECAYS>(p, -lr * b), v, b]
                }),
                [v, m, b] => {
                    S::update([param, v, m, b], grad, guard, #[inline(always)] move |[p, v, m, b], g: S| {
                        let g = squarable(weight.join::<DECAYS>(g, p));
                        let v = average.add::<FAINT>(v, take * (g * g));
                        let m = average.add::<FAINT>(m, take * g);
                        let b = inertia.add::<FAINT>(b, g / deviation(v, m));
                        [weight.step::<DECAYS>(p, -lr * b), v, m, b]
                    });
                }
                _ => unreachable!("RMSprop keeps one to three tensors"),
            });
        });
    }
}

/// One step of LAMB.
#[derive(Clone, Copy, Debug)]
pub struct LambStep {
    /// The learning rate.
    pub lr: f64,
    /// The share of the parameter that is added to the direction.
    pub weight_decay: f64,
    /// The factor by which clipping scales the gradient.
    pub grad_scale: f64,
    /// Whether the step is scaled by the trust ratio.
    pub adapt: bool,
    /// The averages' settings.
    pub averaging: Averaging,
}

impl LambStep {
    /// The state is the two averages. The trust ratio needs the whole direction's norm, so there
    /// are two passes, and the gradient's buffer holds the direction between them.
    pub fn apply(self, Target { param, state, guard }: Target<'_>, mut grad: Tensor) {
        let ([m, v], dtype) = (state, param.dtype()) else {
            unreachable!("LAMB keeps two tensors")
        };
        with_scalar!(param.device(), dtype, S => {
            let averages = Averages::<S>::new(dtype, self.averaging);
            let [decay, scale] = [self.weight_decay, self.grad_scale].map(S::number);
            let squares = specialized!(FAINT = averages.are_faint() => {
                S::update_measuring([m, v, &mut grad], param, guard, #[inline(always)] move |[m, v, g], p| {
                    let [m, v] = averages.advance::<FAINT>(m, v, scale * g);
                    [m, v, averages.direction(m, v) + decay * finite(p)]
                })
            });
            let mut rate = self.lr;
            match squares {
                _ if !self.adapt || grad.numel() == 0 => {}
                Some([size, length]) => rate *= trust_ratio(size, length),
                None => grad *= trust_ratio_on_device(param, &grad).to_dtype(dtype),
            }
            let weight = WeightDecay::<S>::new(dtype, rate, self.weight_decay, 0.0, self.averaging.step);
            let rate = S::number(rate);
            specialized!(DECAYS = self.weight_decay != 0.0 => {
                S::update([param], &grad, guard, #[inline(always)] move |[p], u| {
                    [weight.step::<DECAYS>(p, -rate * u)]
                });
            });
        });
    }
}

/// From the squared norms of a parameter and of its direction.
pub(super) fn trust_ratio<S: Scalar>(size: S, length: S) -> S {
    let has_ratio = size.above(S::ZERO) & size.is_finite() & length.above(S::ZERO);
    S::select(has_ratio, size.sqrt() / length.sqrt(), S::ONE)
}

fn trust_ratio_on_device(param: &Tensor, direction: &Tensor) -> Tensor {
    let squares = [param, direction].map(|x| Measure::Squares.on_device(x));
    Symbol::map(&[], squares.each_ref(), Cost::Light, |[size, length]| trust_ratio(size, length))
}
