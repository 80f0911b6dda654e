//! Adagrad.

use gradwright_autodiff::__internal::tensor::AdagradStep;

use crate::optimizer::{shared_options, state_field};
use crate::{Optimizer, State, Update, range};

/// Divides each gradient by the root of the sum of all its squares so far, as `torch.optim.Adagrad`.
#[derive(Clone, Debug)]
pub struct Adagrad {
    state: State,
    lr_decay: f64,
    initial_accumulator_value: f64,
    eps: f64,
}

impl Adagrad {
    /// The optimizer with PyTorch's defaults.
    #[track_caller]
    pub fn new(lr: f64) -> Self {
        Self { state: State::new(lr), lr_decay: 0.0, initial_accumulator_value: 0.0, eps: 1e-10 }
    }

    /// Divides the rate by `1 + lr_decay·s` after a parameter's first `s` steps. The default is 0.
    #[track_caller]
    pub fn lr_decay(self, lr_decay: f64) -> Self {
        Self { lr_decay: range::non_negative("lr_decay", lr_decay), ..self }
    }

    /// What the sum of squares starts from. The default is 0.
    #[track_caller]
    pub fn initial_accumulator_value(self, value: f64) -> Self {
        let initial_accumulator_value = range::non_negative("initial_accumulator_value", value);
        Self { initial_accumulator_value, ..self }
    }

    /// What is added to the denominator. The default is 1e-10.
    #[track_caller]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: range::non_negative("eps", eps), ..self }
    }

    shared_options!("Adds this share of each parameter to its gradient. The default is 0.");
}

impl Optimizer for Adagrad {
    state_field!();

    fn buffer_names(&self) -> &[&'static str] {
        &["sum"]
    }

    fn skips_unread_rows(&self, weight_decay: f64) -> bool {
        // The first step sets every sum to its initial value.
        weight_decay == 0.0 && self.initial_accumulator_value == 0.0
    }

    fn update(&self, update @ Update { lr, weight_decay, step, .. }: Update<'_>) {
        let lr = lr / (1.0 + (step - 1) as f64 * self.lr_decay);
        let initial_sum = self.initial_accumulator_value;
        let kernel = AdagradStep { lr, weight_decay, initial_sum, eps: self.eps, step };
        update.in_place(|target, grad| kernel.apply(target, &grad));
    }
}
