//! Pooling over signals, each as an image that is one pixel high.

use gradwright::{Layer, Module, Pooling, Tensor, graph};

#[graph]
#[track_caller]
fn as_images(layer: &str, x: &Tensor) -> Tensor {
    let (dtype, shape) = (x.dtype(), x.shape());
    assert!(
        dtype.is_float() && shape.len() == 3 && shape[2] > 0,
        "{layer}: needs floats of shape [batch, channels, length] with a value, not {dtype} {shape:?}"
    );
    x.unsqueeze(2)
}

macro_rules! sliding {
    ($(#[$doc:meta])* $layer:ident, $op:ident) => {
        $(#[$doc])*
        #[derive(Module, Clone, Debug)]
        pub struct $layer {
            window: Pooling,
        }

        impl $layer {
            /// A window that moves by its own size, with no padding.
            #[track_caller]
            pub fn new(kernel_size: usize) -> Self {
                Self { window: Pooling::new([1, kernel_size]) }
            }

            /// How far the window moves for each output.
            #[must_use]
            #[track_caller]
            pub fn stride(self, stride: usize) -> Self {
                Self { window: self.window.stride([1, stride]) }
            }

            /// How far the window may reach outside the signal: at most half its size.
            #[must_use]
            #[track_caller]
            pub fn padding(self, padding: usize) -> Self {
                Self { window: self.window.padding([0, padding]) }
            }
        }

        #[graph]
        impl Layer for $layer {
            type In = Tensor;
            type Output = Tensor;

            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                as_images(stringify!($layer), x).$op(self.window).squeeze(2)
            }
        }
    };
}

sliding! {
    /// The maximum of each window of `[batch, channels, length]`.
    MaxPool1d, max_pool2d
}

sliding! {
    /// The mean of each window of `[batch, channels, length]`.
    AvgPool1d, avg_pool2d
}

impl AvgPool1d {
    /// Whether to divide by the whole window (the default), or by its part inside the signal.
    #[must_use]
    pub fn count_include_pad(self, count_include_pad: bool) -> Self {
        Self { window: self.window.count_include_pad(count_include_pad) }
    }
}

/// Averages `[batch, channels, length]` down to a fixed length.
#[derive(Module, Clone, Debug)]
pub struct AdaptiveAvgPool1d {
    output_size: usize,
}

impl AdaptiveAvgPool1d {
    /// A layer whose output has this length. At 1 it is a global average.
    pub fn new(output_size: usize) -> Self {
        Self { output_size }
    }
}

#[graph]
impl Layer for AdaptiveAvgPool1d {
    type In = Tensor;
    type Output = Tensor;

    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        as_images("AdaptiveAvgPool1d", x).adaptive_avg_pool2d([1, self.output_size]).squeeze(2)
    }
}
