//! Dropout.

use gradwright::{Device, Layer, Mode, Module, Tensor, graph, with_device};

/// In training, zeroes each element with probability `p` and divides the others by `1 − p`.
/// Otherwise it returns its input, and draws nothing.
///
/// ```
/// # extern crate gradwright_autodiff as gradwright;
/// # use gradwright::*;
/// # use gradwright_nn::*;
/// let (dropout, x) = (Dropout::new(1.0), Tensor::ones([3]));
/// assert_eq!(dropout.forward(&x).to_vec::<f32>(), [1.0; 3]);
/// assert_eq!(forward!(dropout.forward(&x)).losses()[0].to_vec::<f32>(), [0.0; 3]);
/// ```
#[derive(Module, Clone, Debug)]
pub struct Dropout {
    p: f64,
    mode: Mode,
}

impl Dropout {
    /// Drops with the probability `p`, from 0 to 1.
    #[track_caller]
    pub fn new(p: f64) -> Self {
        assert!((0.0..=1.0).contains(&p), "Dropout: the probability {p} is outside 0..=1");
        Self { p, mode: Mode::default() }
    }

    /// The probability that it was made with.
    pub fn probability(&self) -> f64 {
        self.p
    }

    /// Whether a call now would drop anything.
    fn is_active(&self) -> bool {
        self.p > 0.0 && self.mode.is_training()
    }

    /// True for an element that is kept.
    fn drawn(&self, shape: &[usize], device: Device) -> Tensor {
        with_device(device, || match self.p {
            1.0 => Tensor::zeros(shape).ne(0),
            p => Tensor::rand(shape).ge(p),
        })
    }
}

/// The backward keeps a byte for each element.
#[graph(fuse)]
#[track_caller]
fn dropped(x: &Tensor, is_kept: &Tensor, gain: f64) -> Tensor {
    x * is_kept * gain
}

#[graph]
impl Layer for Dropout {
    type In = Tensor;
    type Output = Tensor;

    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let dtype = x.dtype();
        assert!(dtype.is_float(), "Dropout: needs f32 or f64, not {dtype} {:?}", x.shape());
        if !self.is_active() {
            return x.clone();
        }
        let gain = if self.p < 1.0 { 1.0 / (1.0 - self.p) } else { 0.0 };
        dropped(x, &self.drawn(x.shape(), x.device()), gain)
    }
}
