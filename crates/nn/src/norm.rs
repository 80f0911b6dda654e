//! Normalisation layers. Weights start at 1 and biases at 0.

use gradwright::__internal::tensor::is_known_finite;
use gradwright::{Buffer, DType, Layer, Mode, Module, Param, Shape, Tensor, graph};

use crate::synchronized::{by_channel, joint_statistics};

const DEFAULT_EPS: f64 = 1e-5;

fn ones(shape: impl Shape) -> Option<Param> {
    Some(Param::new(Tensor::ones(shape)))
}

fn zeros(shape: impl Shape) -> Option<Param> {
    Some(Param::new(Tensor::zeros(shape)))
}

#[track_caller]
fn checked_eps(layer: &str, eps: f64) -> f64 {
    assert!(eps >= 0.0, "{layer}: eps must be 0 or more, not {eps}");
    eps
}

/// Without a weight, nothing else would notice a wrong number of channels.
#[track_caller]
fn expect_channels(op: &str, shape: &[usize], channels: usize) {
    assert!(
        shape.get(1) == Some(&channels),
        "{op}: needs a shape [samples, {channels}, …], not {shape:?}"
    );
}

/// Standardises the trailing axes, then scales and shifts each element.
///
/// ```
/// # use gradwright_autodiff::*;
/// # use gradwright_nn::*;
/// let y = LayerNorm::new([2]).forward(&Tensor::from_vec(vec![1.0f32, 5.0], [1, 2]));
/// assert_eq!(format!("{:.2}", y.squeeze(0)), "tensor([-1.00,  1.00])");
/// ```
#[derive(Module, Clone, Debug)]
#[non_exhaustive]
pub struct LayerNorm {
    /// Of the normalised shape.
    pub weight: Option<Param>,
    /// Of the normalised shape.
    pub bias: Option<Param>,
    shape: Vec<usize>,
    eps: f64,
}

impl LayerNorm {
    /// A norm over trailing axes of this shape, such as `[dim]`.
    pub fn new(shape: impl Shape) -> Self {
        let (weight, bias) = (ones(&shape), zeros(&shape));
        Self { weight, bias, shape: shape.sizes().to_vec(), eps: DEFAULT_EPS }
    }

    /// What is added to the variance. The default is 1e-5.
    #[must_use]
    #[track_caller]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: checked_eps("LayerNorm", eps), ..self }
    }

    /// Without the bias.
    #[must_use]
    pub fn no_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Without the weight and the bias.
    #[must_use]
    pub fn no_affine(self) -> Self {
        Self { weight: None, bias: None, ..self }
    }
}

#[graph]
impl Layer for LayerNorm {
    type In = Tensor;
    type Output = Tensor;

    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        x.layer_norm(&self.shape, self.weight.as_deref(), self.bias.as_deref(), self.eps)
    }
}

/// Divides the trailing axes by their root mean square, then scales each element.
#[derive(Module, Clone, Debug)]
#[non_exhaustive]
pub struct RmsNorm {
    /// Of the normalised shape.
    pub weight: Option<Param>,
    shape: Vec<usize>,
    eps: Option<f64>,
}

impl RmsNorm {
    /// A norm over trailing axes of this shape, such as `[dim]`.
    pub fn new(shape: impl Shape) -> Self {
        Self { weight: ones(&shape), shape: shape.sizes().to_vec(), eps: None }
    }

    /// What is added to the mean square. The default is the machine epsilon of the input's dtype.
    #[must_use]
    #[track_caller]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: Some(checked_eps("RmsNorm", eps)), ..self }
    }

    /// Without the weight.
    #[must_use]
    pub fn no_affine(self) -> Self {
        Self { weight: None, ..self }
    }

    fn eps_for(&self, dtype: DType) -> f64 {
        self.eps.unwrap_or(if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() })
    }
}

#[graph]
impl Layer for RmsNorm {
    type In = Tensor;
    type Output = Tensor;

    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        x.rms_norm(&self.shape, self.weight.as_deref(), self.eps_for(x.dtype()))
    }
}

/// Standardises groups of adjacent channels within each sample of `[samples, channels, …]`, then
/// scales and shifts each channel.
#[derive(Module, Clone, Debug)]
#[non_exhaustive]
pub struct GroupNorm {
    /// Of shape `[channels]`.
    pub weight: Option<Param>,
    /// Of shape `[channels]`.
    pub bias: Option<Param>,
    groups: usize,
    channels: usize,
    eps: f64,
}

impl GroupNorm {
    /// A norm whose `channels` divide into `groups`.
    #[track_caller]
    pub fn new(groups: usize, channels: usize) -> Self {
        assert!(
            groups > 0 && channels.is_multiple_of(groups),
            "GroupNorm: {channels} channels do not divide into {groups} groups"
        );
        Self {
            weight: ones([channels]),
            bias: zeros([channels]),
            groups,
            channels,
            eps: DEFAULT_EPS,
        }
    }

    /// What is added to the variance. The default is 1e-5.
    #[must_use]
    #[track_caller]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: checked_eps("GroupNorm", eps), ..self }
    }

    /// Without the weight and the bias.
    #[must_use]
    pub fn no_affine(self) -> Self {
        Self { weight: None, bias: None, ..self }
    }
}

#[graph]
impl Layer for GroupNorm {
    type In = Tensor;
    type Output = Tensor;

    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        expect_channels("group_norm", x.shape(), self.channels);
        x.group_norm(self.groups, self.weight.as_deref(), self.bias.as_deref(), self.eps)
    }
}

/// Standardises each channel of `[samples, channels, …]`, then scales and shifts it.
///
/// Training uses the batch's statistics and moves the running ones towards them. That mixes the
/// samples, so per-sample gradients are refused. Evaluation uses the running statistics, and so does
/// a frozen layer. For the batch of several ranks, see `World::synchronize_batch_norm`.
#[derive(Module, Clone, Debug)]
#[non_exhaustive]
pub struct BatchNorm {
    /// Of shape `[channels]`.
    pub weight: Option<Param>,
    /// Of shape `[channels]`.
    pub bias: Option<Param>,
    /// Of shape `[channels]`; starts at 0.
    pub running_mean: Buffer,
    /// The running unbiased variance, of shape `[channels]`; starts at 1.
    pub running_var: Buffer,
    /// How many batches have updated those two: an `I64` of rank 0.
    pub num_batches_tracked: Buffer,
    channels: usize,
    eps: f64,
    momentum: f64,
    mode: Mode,
}

impl BatchNorm {
    /// A norm for inputs of any rank from 2.
    pub fn new(channels: usize) -> Self {
        Self {
            weight: ones([channels]),
            bias: zeros([channels]),
            running_mean: Buffer::new(Tensor::zeros([channels])),
            running_var: Buffer::new(Tensor::ones([channels])),
            num_batches_tracked: Buffer::new(Tensor::scalar(0i64)),
            channels,
            eps: DEFAULT_EPS,
            momentum: 0.1,
            mode: Mode::default(),
        }
    }

    /// What is added to the variance. The default is 1e-5.
    #[must_use]
    #[track_caller]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: checked_eps("BatchNorm", eps), ..self }
    }

    /// The weight of each new batch in the running statistics. The default is 0.1.
    #[must_use]
    #[track_caller]
    pub fn momentum(self, momentum: f64) -> Self {
        assert!((0.0..=1.0).contains(&momentum), "BatchNorm: momentum {momentum} is outside 0..=1");
        Self { momentum, ..self }
    }

    /// Without the weight and the bias.
    #[must_use]
    pub fn no_affine(self) -> Self {
        Self { weight: None, bias: None, ..self }
    }

    /// A batch whose statistics are not finite leaves no trace, so that it can be skipped.
    #[track_caller]
    fn track(&self, mean: &Tensor, variance: &Tensor) {
        let (mean, variance) = (mean.detach(), variance.detach());
        let is_known = is_known_finite(&mean) && is_known_finite(&variance);
        // `0·x` is 0 for just the finite values.
        let is_finite = (!is_known).then(|| (&mean * 0.0 + &variance * 0.0).sum(..).eq(0));
        let unless_spoiled = |old: &Tensor, new: Tensor| match &is_finite {
            Some(is_finite) => is_finite.choose(new, old),
            None => new,
        };
        for (running, batch) in [(&self.running_mean, &mean), (&self.running_var, &variance)] {
            running.update(|old| {
                unless_spoiled(old, old * (1.0 - self.momentum) + batch * self.momentum)
            });
        }
        self.num_batches_tracked.update(|batches| unless_spoiled(batches, batches + 1));
    }
}

#[graph]
impl Layer for BatchNorm {
    type In = Tensor;
    type Output = Tensor;

    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        expect_channels("batch_norm", x.shape(), self.channels);
        let (weight, bias) = (self.weight.as_deref(), self.bias.as_deref());
        if !self.mode.is_training() {
            let (mean, variance) = (self.running_mean.get(), self.running_var.get());
            return x.batch_norm_with(&mean, &variance, weight, bias, self.eps);
        }
        if let Some(peers) = self.mode.peers::<gradwright::DynLayer>() {
            let (mean, variance, count) = joint_statistics(x, peers);
            if count > 0.0 {
                self.track(&mean, &(variance.detach() * (count / (count - 1.0))));
            }
            return by_channel(x, &mean, &(variance + self.eps).rsqrt(), weight, bias);
        }
        let (y, mean, variance) = x.batch_norm(weight, bias, self.eps);
        // An empty batch has no statistics.
        if x.numel() > 0 {
            self.track(&mean, &variance);
        }
        y
    }
}
