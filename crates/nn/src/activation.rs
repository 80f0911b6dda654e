//! Activation functions as layers, for [`Sequential`](crate::Sequential) and generic code.

use gradwright::{Layer, Module, Tensor, graph};

macro_rules! activations {
    ($($layer:ident $method:ident),*) => {$(
        #[doc = concat!("Applies [`Tensor::", stringify!($method), "`].")]
        #[derive(Module, Clone, Copy, Debug, Default)]
        pub struct $layer;

        #[graph]
        impl Layer for $layer {
            type In = Tensor;
            type Output = Tensor;

            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                x.$method()
            }
        }
    )*};
}
activations!(Relu relu, Tanh tanh, Sigmoid sigmoid, Silu silu, Gelu gelu, GeluTanh gelu_tanh);
activations!(Relu6 relu6, Hardsigmoid hardsigmoid, Hardswish hardswish);

/// Applies [`Tensor::leaky_relu`].
#[derive(Module, Clone, Copy, Debug)]
pub struct LeakyRelu {
    slope: f64,
}

impl LeakyRelu {
    /// With this slope below zero. PyTorch's default is 0.01.
    pub fn new(slope: f64) -> Self {
        Self { slope }
    }
}

#[graph]
impl Layer for LeakyRelu {
    type In = Tensor;
    type Output = Tensor;

    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        x.leaky_relu(self.slope)
    }
}

/// Applies [`Tensor::elu`].
#[derive(Module, Clone, Copy, Debug)]
pub struct Elu {
    alpha: f64,
}

impl Elu {
    /// It tends to `-alpha` below zero. PyTorch's default is 1.
    pub fn new(alpha: f64) -> Self {
        Self { alpha }
    }
}

#[graph]
impl Layer for Elu {
    type In = Tensor;
    type Output = Tensor;

    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        x.elu(self.alpha)
    }
}
