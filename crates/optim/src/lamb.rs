//! LAMB.

use gradwright_autodiff::__internal::tensor::{Averaging, LambStep, together, trust_ratios};
use gradwright_autodiff::Tensor;

use crate::optimizer::{shared_options, state_field};
use crate::{Optimizer, State, Update, range};

/// Adam with each tensor's step scaled to the tensor's own size, for large batches. It follows
/// `timm.optim.Lamb`, so bias correction counts the optimizer's steps and not the parameter's.
#[derive(Clone, Debug)]
pub struct Lamb {
    state: State,
    betas: [f64; 2],
    eps: f64,
    always_adapt: bool,
    max_grad_norm: Option<f64>,
}

impl Lamb {
    /// The optimizer with timm's defaults.
    #[track_caller]
    pub fn new(lr: f64) -> Self {
        Self {
            state: State::new(lr).weight_decay(0.01),
            betas: [0.9, 0.999],
            eps: 1e-6,
            always_adapt: false,
            max_grad_norm: Some(1.0),
        }
    }

    /// The decay rates of the gradient's average and of its square's: 0.9 and 0.999.
    #[track_caller]
    pub fn betas(self, beta1: f64, beta2: f64) -> Self {
        Self { betas: range::betas(beta1, beta2), ..self }
    }

    /// What is added to the denominator. The default is 1e-6.
    #[track_caller]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: range::non_negative("eps", eps), ..self }
    }

    /// Whether parameters without weight decay get the trust ratio too. By default they do not.
    pub fn always_adapt(self, always_adapt: bool) -> Self {
        Self { always_adapt, ..self }
    }

    /// The joint L2 norm to which the gradients are clipped first, or `None`. The default is 1.
    #[track_caller]
    pub fn max_grad_norm(self, max_grad_norm: impl Into<Option<f64>>) -> Self {
        let max_grad_norm = max_grad_norm.into();
        if let Some(norm) = max_grad_norm {
            assert!(norm > 0.0, "max_grad_norm must be above 0, not {norm}");
        }
        Self { max_grad_norm, ..self }
    }

    shared_options!("Adds this share of each parameter to its direction. The default is 0.01.");

    /// The factor by which a device clips the gradients, if the host does not know their norm.
    fn clipping(&self, update: &Update<'_>) -> Option<Tensor> {
        Some((self.max_grad_norm? / update.unread_norm?).clamp(None, 1.0))
    }

    fn kernel(&self, &Update { lr, weight_decay, grad_norm, .. }: &Update<'_>) -> LambStep {
        let excess = grad_norm.zip(self.max_grad_norm).map_or(1.0, |(norm, max)| norm / max);
        LambStep {
            lr,
            weight_decay,
            grad_scale: if excess <= 1.0 { 1.0 } else { excess.recip() },
            adapt: self.always_adapt || weight_decay != 0.0,
            averaging: Averaging { betas: self.betas, eps: self.eps, step: self.steps() + 1 },
        }
    }
}

impl Optimizer for Lamb {
    state_field!();

    fn buffer_names(&self) -> &[&'static str] {
        &["exp_avg", "exp_avg_sq"]
    }

    fn needs_grad_norm(&self) -> bool {
        self.max_grad_norm.is_some()
    }

    fn update(&self, mut update: Update<'_>) {
        if let Some(clipping) = self.clipping(&update) {
            update.grad *= clipping.to_dtype(update.grad.dtype());
        }
        let kernel = self.kernel(&update);
        update.in_place(|target, grad| kernel.apply(target, grad));
    }

    fn takes_all_at_once(&self) -> bool {
        true
    }

    fn update_all(&self, mut updates: Vec<Update<'_>>) {
        let clipping = self.clipping(&updates[0]);
        together(|| {
            for update in &mut updates {
                let (kernel, Update { param, buffers, grad, guard, .. }) =
                    (self.kernel(update), update);
                let guard = guard.expect("a step on a device has one");
                kernel.direct(param, buffers, grad, guard, clipping.as_ref());
            }
        });
        let (params, directions): (Vec<&Tensor>, Vec<&Tensor>) =
            updates.iter().map(|update| (&**update.param, &update.grad)).unzip();
        let ratios = trust_ratios(&params, &directions).unbind(0);
        together(|| {
            for (update, ratio) in updates.into_iter().zip(&ratios) {
                let kernel = self.kernel(&update);
                update.in_place(|target, direction| kernel.descend(target, &direction, ratio));
            }
        });
    }
}
