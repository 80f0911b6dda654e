//! Neural network training in which the compiler writes the backward pass, and you decide what
//! happens to every gradient. Start from [`prelude`].

#[doc(hidden)]
#[path = "listing.rs"]
pub mod __listing;

pub use gradwright_autodiff::*;
pub use gradwright_hooks as hooks;
pub use gradwright_io as io;
pub use gradwright_multiloss as multiloss;
pub use gradwright_nn as nn;
pub use gradwright_optim as optim;
pub use gradwright_parallel as parallel;
pub use gradwright_privacy as privacy;
/// The version that [`Tensor::from_ndarray`] and [`Tensor::to_ndarray`] speak.
#[doc(no_inline)]
pub use ndarray;

/// What nearly every program needs: `use gradwright::prelude::*;`.
pub mod prelude {
    pub use crate::hooks::{At, Hookable, Hooks, Report};
    pub use crate::io::{Batches, Checkpoint};
    pub use crate::multiloss::{Aggregate, Aggregator, PcGrad};
    pub use crate::nn::{
        AdaptiveAvgPool1d, AvgPool1d, ConvTranspose2d, Dropout2d, Elu, Gru, Hardsigmoid, Hardswish,
        KlDiv, Lstm, MaxPool1d, Nll, ReflectionPad2d, Relu6, StochasticDepth,
        TransformerDecoderLayer, TransformerEncoderLayer,
    };
    pub use crate::nn::{
        AdaptiveAvgPool2d, AttentionHeads, AvgPool2d, BatchNorm, BceWithLogits, Conv1d, Conv2d,
        CrossEntropy, Dropout, Embedding, Flatten, Gelu, GeluTanh, GroupNorm, GruCell, Huber,
        Identity, L1, LayerNorm, LeakyRelu, Linear, LstmCell, MaxPool2d, Mse, MultiheadAttention,
        Reduction, Relu, RmsNorm, Sequential, Sigmoid, Silu, Tanh, bce_with_logits, cross_entropy,
        huber, l1, mse, summary,
    };
    pub use crate::nn::{LoraConfig, Rotary};
    pub use crate::optim::{Adafactor, Adagrad, Muon, Plateau};
    pub use crate::optim::{
        Adam, AdamW, Lamb, Optimizer, RmsProp, Schedule, Sgd, clip_grad_norm, clip_grad_value,
    };
    pub use crate::parallel::{Across, Launch, ReduceOp, Sharded, World, gathered};
    pub use crate::{
        Align, Attention, Buffer, Convolution, DType, Device, DynLayer, Grads, INFER,
        Interpolation, Jacobian, Keep, Layer, Loss, Mode, Module, Param, Params, PerSample,
        Pooling, SampleNorms, Tensor, cat, explain, forward, grad, graph, jvp, no_grad, stack, vjp,
        with_device, with_precision,
    };
}
