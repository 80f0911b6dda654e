//! Muon.

use gradwright_autodiff::__internal::tensor::{add_scaled, widen};
use gradwright_autodiff::{DType, Tensor, with_precision};

use crate::direction::blend;
use crate::optimizer::shared_options;
use crate::{Optimizer, State, Update, range};

/// Steps along each matrix's momentum, made nearly orthogonal by Newton and Schulz's iteration, as
/// `torch.optim.Muon`.
///
/// A step refuses any parameter that is no matrix, unless it is frozen. Those, and usually
/// embeddings and the head, go to another optimizer.
#[derive(Clone, Debug)]
pub struct Muon {
    state: State,
    momentum: f64,
    nesterov: bool,
    ns_coefficients: [f64; 3],
    ns_steps: usize,
    eps: f64,
    adjust_lr: AdjustLr,
    precision: DType,
}

/// The factor on [`Muon`]'s step for a matrix of `rows` and `columns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AdjustLr {
    /// `√max(1, rows/columns)`.
    Original,
    /// `0.2·√max(rows, columns)`, with which AdamW's rate and weight decay carry over.
    MatchRmsAdamW,
    /// `√(rows/columns)`.
    SpectralUnclamped,
}

impl AdjustLr {
    fn factor(self, rows: f64, columns: f64) -> f64 {
        match self {
            Self::Original => (rows / columns).max(1.0).sqrt(),
            Self::MatchRmsAdamW => 0.2 * rows.max(columns).sqrt(),
            Self::SpectralUnclamped => (rows / columns).sqrt(),
        }
    }
}

impl Muon {
    /// The optimizer with PyTorch's defaults, but for the [`precision`](Self::precision).
    #[track_caller]
    pub fn new(lr: f64) -> Self {
        let mut state = State::new(lr).weight_decay(0.1);
        state.only_matrices = Some("Muon");
        Self {
            state,
            momentum: 0.95,
            nesterov: true,
            ns_coefficients: [3.4445, -4.775, 2.0315],
            ns_steps: 5,
            eps: 1e-7,
            adjust_lr: AdjustLr::Original,
            precision: DType::F32,
        }
    }

    /// The decay rate of the gradient's average. The default is 0.95.
    #[track_caller]
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum: range::fraction("momentum", momentum), ..self }
    }

    /// Whether to look ahead along the average. By default it does.
    pub fn nesterov(self, nesterov: bool) -> Self {
        Self { nesterov, ..self }
    }

    /// Each iteration takes a singular value `s` to `a·s + b·s³ + c·s⁵`. The defaults are 3.4445,
    /// -4.775 and 2.0315.
    #[track_caller]
    pub fn ns_coefficients(self, a: f64, b: f64, c: f64) -> Self {
        let ns_coefficients = [a, b, c];
        let are_finite = ns_coefficients.iter().all(|coefficient| coefficient.is_finite());
        assert!(are_finite, "ns_coefficients must be finite, not {ns_coefficients:?}");
        Self { ns_coefficients, ..self }
    }

    /// The number of iterations. The default is 5.
    pub fn ns_steps(self, ns_steps: usize) -> Self {
        Self { ns_steps, ..self }
    }

    /// The least norm that the average is divided by. The default is 1e-7.
    #[track_caller]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: range::non_negative("eps", eps), ..self }
    }

    /// How a step depends on the matrix's shape. The default is [`AdjustLr::Original`].
    pub fn adjust_lr(self, adjust_lr: AdjustLr) -> Self {
        Self { adjust_lr, ..self }
    }

    /// The precision of the iteration's products for `f32` parameters. The default is `F32`.
    /// PyTorch always uses `BF16`, which is faster on a GPU.
    #[track_caller]
    pub fn precision(self, precision: DType) -> Self {
        let is_known = matches!(precision, DType::F32 | DType::BF16);
        assert!(is_known, "precision must be f32 or bf16, not {precision}");
        Self { precision, ..self }
    }

    shared_options!("Shrinks each parameter by this times the rate. The default is 0.1.");

    /// Brings the singular values of `x`, which is no taller than wide, near to 1.
    fn orthogonalized(&self, x: Tensor) -> Tensor {
        let [a, b, c] = self.ns_coefficients;
        let norm = x.norm(..).clamp(self.eps.max(f32::MIN_POSITIVE.into()), None);
        let mut x = x / norm;
        for _ in 0..self.ns_steps {
            let gram = x.linear(&x, None);
            let mut polynomial = gram.matmul(&gram);
            widen(&mut polynomial);
            polynomial *= c;
            add_scaled(&mut polynomial, &gram, b);
            let mut next = polynomial.matmul(&x);
            add_scaled(&mut next, &x, a);
            x = next;
        }
        x
    }
}

impl Optimizer for Muon {
    fn state(&self) -> &State {
        &self.state
    }

    fn state_mut(&mut self) -> &mut State {
        &mut self.state
    }

    fn buffer_names(&self) -> &[&'static str] {
        &["momentum_buffer"]
    }

    fn update(&self, update: Update<'_>) {
        let (rows, columns) = (update.param.size(0), update.param.size(1));
        if rows == 0 || columns == 0 {
            return;
        }
        let average = &mut update.buffers[0];
        blend(average, &update.grad, 1.0 - self.momentum);
        let mut ahead = average.clone();
        if self.nesterov {
            blend(&mut ahead, &update.grad, 1.0 - self.momentum);
        }
        // The iteration squares the shorter side.
        let turned = |x: Tensor| if rows > columns { x.transpose(0, 1) } else { x };
        let direction =
            turned(with_precision(self.precision, || self.orthogonalized(turned(ahead))));
        update.descend(&(direction * self.adjust_lr.factor(rows as f64, columns as f64)));
    }
}
