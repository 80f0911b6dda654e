//! Stochastic gradient descent.

use gradwright_autodiff::__internal::tensor::SgdStep;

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
        Self { momentum: range::non_negative("momentum", momentum), ..self }.checked()
    }

    /// Leaves this share of each gradient but the first out of the velocity.
    #[track_caller]
    pub fn dampening(self, dampening: f64) -> Self {
        Self { dampening: range::fraction("dampening", dampening), ..self }.checked()
    }

    /// Whether the momentum is Nesterov's, which needs a `momentum` and no `dampening`.
    #[track_caller]
    pub fn nesterov(self, nesterov: bool) -> Self {
        Self { nesterov, ..self }.checked()
    }

    shared_options!("Adds this share of each parameter to its gradient. The default is 0.");

    /// A momentum may still follow `nesterov`, so only a step can tell that it is missing.
    #[track_caller]
    fn checked(mut self) -> Self {
        assert!(
            !self.nesterov || self.dampening == 0.0,
            "Sgd: `nesterov` does not go with a `dampening` of {}. Leave out one of them",
            self.dampening
        );
        self.state.unfinished = (self.nesterov && self.momentum == 0.0).then_some(
            "`nesterov` needs a momentum. Add `.momentum(0.9)`, or leave out `.nesterov(true)`",
        );
        self
    }
}

impl Optimizer for Sgd {
    state_field!();

    fn buffer_names(&self) -> &[&'static str] {
        if self.momentum == 0.0 { &[] } else { &["momentum_buffer"] }
    }

    fn skips_unread_rows(&self, weight_decay: f64) -> bool {
        self.momentum == 0.0 && weight_decay == 0.0
    }

    fn update(&self, update @ Update { lr, weight_decay, step, .. }: Update<'_>) {
        let dampening = if step == 1 { 0.0 } else { self.dampening };
        let Self { momentum, nesterov, .. } = *self;
        let kernel = SgdStep { lr, weight_decay, momentum, dampening, nesterov, step };
        update.in_place(|target, grad| kernel.apply(target, &grad));
    }
}
