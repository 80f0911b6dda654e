//! Stochastic gradient descent.

use gradwright_autodiff::__private::tensor::update as kernels;

use crate::optimizer::{shared_options, state_field};
use crate::{Optimizer, State, Update, range};

/// Stochastic gradient descent, as `torch.optim.SGD`.
#[derive(Clone, Debug)]
pub struct Sgd {
    state: State,
    momentum: f64,
    dampening: f64,
    nesterov: bool,
}

impl Sgd {
    /// Plain descent, with no momentum or weight decay.
    #[track_caller]
    pub fn new(lr: f64) -> Self {
        Self { state: State::new(lr), momentum: 0.0, dampening: 0.0, nesterov: false }
    }

    /// Steps along a velocity, of which each step keeps this share.
    #[track_caller]
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum: range::non_negative("momentum", momentum), ..self }
    }

    /// Leaves this share of each gradient but the first out of the velocity.
    #[track_caller]
    pub fn dampening(self, dampening: f64) -> Self {
        Self { dampening: range::fraction("dampening", dampening), ..self }
    }

    /// Whether the momentum is Nesterov's.
    pub fn nesterov(self, nesterov: bool) -> Self {
        Self { nesterov, ..self }
    }

    shared_options!("Adds this share of each parameter to its gradient. The default is 0.");
}

impl Optimizer for Sgd {
    state_field!();

    fn buffer_names(&self) -> &[&'static str] {
        if self.momentum == 0.0 { &[] } else { &["momentum_buffer"] }
    }

    fn update(&self, Update { param, grad, buffers, lr, weight_decay, step, .. }: Update<'_>) {
        let dampening = if step == 1 { 0.0 } else { self.dampening };
        let Self { momentum, nesterov, .. } = *self;
        let kernel = kernels::Sgd { lr, weight_decay, momentum, dampening, nesterov };
        param.update(|value| kernel.apply(value, &grad, buffers.first_mut()));
    }
}
