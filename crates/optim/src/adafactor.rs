//! Adafactor.

use gradwright_autodiff::__internal::tensor::{clamp_in_place, with_ones};
use gradwright_autodiff::{DType, Keep, Tensor};

use crate::direction::blend;
use crate::optimizer::shared_options;
use crate::{Optimizer, State, Update, range};

/// Keeps the average squares of a matrix's gradient only for its rows and its columns, and takes
/// steps in proportion to each parameter's size, as `torch.optim.Adafactor`.
///
/// At a parameter's step `t`, that proportion is the learning rate or `1/√t`, whichever is less.
#[derive(Clone, Debug)]
pub struct Adafactor {
    state: State,
    beta2_decay: f64,
    eps: (Option<f64>, f64),
    d: f64,
}

/// The last two axes are factored. A vector has only the third buffer.
fn buffer_shape(buffer: usize, param: &[usize]) -> Option<Vec<usize>> {
    match (buffer, param.len()) {
        (0 | 1, rank @ 2..) => Some(with_ones(param, &[rank - 1 - buffer]).to_vec()),
        (2, 0 | 1) => Some(param.to_vec()),
        _ => None,
    }
}

/// The root mean square of all of `x`, as a tensor, so that no device waits.
fn rms(x: &Tensor) -> Tensor {
    x.norm(..) / (x.numel() as f64).sqrt()
}

/// The mean square along an axis, with no tensor of the squares.
fn mean_square(x: &Tensor, axis: i64) -> Tensor {
    (x.norm(Keep(axis)) / (x.size(axis) as f64).sqrt()).pow(2)
}

impl Adafactor {
    /// The optimizer with PyTorch's defaults. The rate there is 0.01.
    #[track_caller]
    pub fn new(lr: f64) -> Self {
        let mut state = State::new(lr);
        state.buffer_shape = buffer_shape;
        Self { state, beta2_decay: -0.8, eps: (None, 1e-3), d: 1.0 }
    }

    /// Step `t` makes up the share `t^beta2_decay` of the averages. The default is -0.8.
    #[track_caller]
    pub fn beta2_decay(self, beta2_decay: f64) -> Self {
        assert!(beta2_decay <= 0.0, "beta2_decay must be 0 or less, not {beta2_decay}");
        Self { beta2_decay, ..self }
    }

    /// The least that a gradient is divided by, and the least size that a parameter counts as. The
    /// defaults are `None`, which is the epsilon of the parameter's dtype, and 1e-3.
    #[track_caller]
    pub fn eps(self, eps1: impl Into<Option<f64>>, eps2: f64) -> Self {
        let eps1 = eps1.into();
        range::non_negative("eps1", eps1.unwrap_or(0.0));
        Self { eps: (eps1, range::non_negative("eps2", eps2)), ..self }
    }

    /// The root mean square to which each direction is clipped: 1, the default, or more.
    #[track_caller]
    pub fn d(self, d: f64) -> Self {
        assert!(d >= 1.0, "d must be 1 or more, not {d}");
        Self { d, ..self }
    }

    shared_options!("Shrinks each parameter by this times the rate. The default is 0.");
}

impl Optimizer for Adafactor {
    fn state(&self) -> &State {
        &self.state
    }

    fn state_mut(&mut self) -> &mut State {
        &mut self.state
    }

    fn buffer_names(&self) -> &[&'static str] {
        &["row_var", "col_var", "variance"]
    }

    fn update(&self, mut update: Update<'_>) {
        if update.param.numel() == 0 {
            return;
        }
        let (step, grad) = (update.step as f64, &mut update.grad);
        let [rows, columns, variance] = update.buffers else { unreachable!("it names three") };
        let [epsilon, least, largest] = match grad.dtype() {
            DType::F32 => [f32::EPSILON, f32::MIN_POSITIVE, f32::MAX].map(f64::from),
            _ => [f64::EPSILON, f64::MIN_POSITIVE, f64::MAX],
        };
        let (eps1, share) = (self.eps.0.unwrap_or(epsilon), step.powf(self.beta2_decay));
        // So that its square is finite.
        clamp_in_place(grad, largest.sqrt() / 2.0);
        let floor = (eps1 * eps1).max(least);
        let estimate = if grad.rank() < 2 {
            blend(variance, &grad.pow(2), share);
            variance.clamp(floor, None)
        } else {
            blend(rows, &mean_square(grad, -1), share);
            blend(columns, &mean_square(grad, -2), share);
            let shares = &*rows / rows.mean(Keep(-2)).clamp(eps1.max(least), None);
            (shares * &*columns).clamp(floor, None)
        };
        let mut direction = estimate.rsqrt() * &*grad;
        let size = rms(&update.param.detach()).clamp(self.eps.1, None);
        let excess = (rms(&direction) / self.d).clamp(1.0, None);
        direction *= size / excess * (update.lr * step.sqrt()).recip().min(1.0);
        update.descend(&direction);
    }
}
