//! The layers of the original transformer, over `[batch, position, feature]` tensors.

use gradwright::{DynLayer, Layer, Module, Tensor, graph};

use crate::{Dropout, LayerNorm, Linear, MultiheadAttention, Relu};

/// PyTorch's default.
const DROPOUT: f64 = 0.1;

/// What surrounds each part of a layer: a norm, a dropout and the sum with its input.
#[derive(Module, Clone, Debug)]
struct Residual {
    dropout: Dropout,
    norm_first: bool,
}

#[graph]
impl Residual {
    /// What the part reads.
    #[track_caller]
    fn enter(&self, norm: &LayerNorm, x: &Tensor) -> Tensor {
        if self.norm_first { norm.forward(x) } else { x.clone() }
    }

    /// `x` after the part has given `change`.
    #[track_caller]
    fn leave(&self, norm: &LayerNorm, x: &Tensor, change: &Tensor) -> Tensor {
        let sum = x + self.dropout.forward(change);
        if self.norm_first { sum } else { norm.forward(&sum) }
    }
}

/// The constructor, the options and the parts that both layers have.
macro_rules! transformer_layer {
    ($layer:ident { $($attention:ident),* } { $($norm:ident),* }) => {
        impl $layer {
            /// A layer over `dim` features, which `heads` must divide, whose feed-forward part has
            /// `hidden`. As in PyTorch, it has ReLU, a dropout of 0.1 and each norm after its sum.
            #[track_caller]
            pub fn new(dim: usize, heads: usize, hidden: usize) -> Self {
                Self {
                    $($attention: MultiheadAttention::new(dim, heads).dropout(DROPOUT),)*
                    linear1: Linear::new(dim, hidden),
                    linear2: Linear::new(hidden, dim),
                    $($norm: LayerNorm::new(dim),)*
                    activation: DynLayer::new(Relu),
                    residual: Residual { dropout: Dropout::new(DROPOUT), norm_first: false },
                }
            }

            /// The probability of dropping attention weights, hidden features and each part's output.
            #[must_use]
            #[track_caller]
            pub fn dropout(self, p: f64) -> Self {
                let residual = Residual { dropout: Dropout::new(p), ..self.residual };
                Self { $($attention: self.$attention.dropout(p),)* residual, ..self }
            }

            /// The activation of the feed-forward part, such as [`Gelu`](crate::Gelu).
            #[must_use]
            pub fn activation(
                self,
                activation: impl Layer<In = Tensor, Output = Tensor> + Clone + Send + Sync + 'static,
            ) -> Self {
                Self { activation: DynLayer::new(activation), ..self }
            }

            /// Whether each norm comes before its part, and not after the sum.
            #[must_use]
            pub fn norm_first(self, norm_first: bool) -> Self {
                Self { residual: Residual { norm_first, ..self.residual }, ..self }
            }

            /// Whether self-attention hides later positions. As in PyTorch, by default it does not.
            #[must_use]
            pub fn causal(self, causal: bool) -> Self {
                Self { self_attn: self.self_attn.causal(causal), ..self }
            }

            /// What the norms add to the variance. The default is 1e-5.
            #[must_use]
            #[track_caller]
            pub fn eps(self, eps: f64) -> Self {
                Self { $($norm: self.$norm.eps(eps),)* ..self }
            }

            /// Removes all biases, those of the norms too.
            #[must_use]
            pub fn no_bias(self) -> Self {
                Self {
                    $($attention: self.$attention.no_bias(),)*
                    linear1: self.linear1.no_bias(),
                    linear2: self.linear2.no_bias(),
                    $($norm: self.$norm.no_bias(),)*
                    ..self
                }
            }
        }

        #[graph]
        impl $layer {
            #[track_caller]
            fn after_self_attention(&self, x: &Tensor, mask: Option<&Tensor>) -> Tensor {
                let change = self.self_attn.self_attend(&self.residual.enter(&self.norm1, x), mask);
                self.residual.leave(&self.norm1, x, &change)
            }

            #[track_caller]
            fn after_feed_forward(&self, norm: &LayerNorm, x: &Tensor) -> Tensor {
                let hidden = self.linear1.forward(&self.residual.enter(norm, x));
                let hidden = self.residual.dropout.forward(&self.activation.forward(&hidden));
                self.residual.leave(norm, x, &self.linear2.forward(&hidden))
            }
        }
    };
}

/// Self-attention and a feed-forward part: PyTorch's `TransformerEncoderLayer` with `batch_first`.
///
/// As a [`Layer`] it has no mask.
///
/// ```
/// # use gradwright_autodiff::*;
/// # use gradwright_nn::*;
/// let layer = TransformerEncoderLayer::new(16, 4, 64).activation(Gelu).norm_first(true);
/// assert_eq!(layer.forward(&Tensor::randn([2, 5, 16])).shape(), [2, 5, 16]);
/// ```
#[derive(Module, Clone, Debug)]
pub struct TransformerEncoderLayer {
    /// The self-attention.
    pub self_attn: MultiheadAttention,
    /// From the features to the hidden ones.
    pub linear1: Linear,
    /// And back.
    pub linear2: Linear,
    /// The norm of the self-attention.
    pub norm1: LayerNorm,
    /// The norm of the feed-forward part.
    pub norm2: LayerNorm,
    activation: DynLayer,
    residual: Residual,
}

transformer_layer!(TransformerEncoderLayer { self_attn } { norm1, norm2 });

#[graph]
impl TransformerEncoderLayer {
    /// The layer on `x[B, T, dim]`. `mask[B, T]` is `Bool`, and true at real positions: the opposite
    /// of `src_key_padding_mask`.
    #[track_caller]
    pub fn encode(&self, x: &Tensor, mask: Option<&Tensor>) -> Tensor {
        self.after_feed_forward(&self.norm2, &self.after_self_attention(x, mask))
    }
}

#[graph]
impl Layer for TransformerEncoderLayer {
    type In = Tensor;
    type Output = Tensor;

    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.encode(x, None)
    }
}

/// Self-attention, attention to an encoder's output and a feed-forward part: PyTorch's
/// `TransformerDecoderLayer` with `batch_first`. To predict the next token, make it
/// [`causal`](Self::causal).
#[derive(Module, Clone, Debug)]
pub struct TransformerDecoderLayer {
    /// The self-attention.
    pub self_attn: MultiheadAttention,
    /// The attention to the encoder's output.
    pub multihead_attn: MultiheadAttention,
    /// From the features to the hidden ones.
    pub linear1: Linear,
    /// And back.
    pub linear2: Linear,
    /// The norm of the self-attention.
    pub norm1: LayerNorm,
    /// The norm of the attention to the encoder's output.
    pub norm2: LayerNorm,
    /// The norm of the feed-forward part.
    pub norm3: LayerNorm,
    activation: DynLayer,
    residual: Residual,
}

transformer_layer!(TransformerDecoderLayer { self_attn, multihead_attn } { norm1, norm2, norm3 });

#[graph]
impl TransformerDecoderLayer {
    /// The layer on `x[B, T, dim]`, with the encoder's output `memory[B, S, dim]`. `mask[B, T]` and
    /// `memory_mask[B, S]` are `Bool`, and true at real positions.
    #[track_caller]
    pub fn decode(
        &self,
        x: &Tensor,
        memory: &Tensor,
        mask: Option<&Tensor>,
        memory_mask: Option<&Tensor>,
    ) -> Tensor {
        let x = self.after_self_attention(x, mask);
        let queries = self.residual.enter(&self.norm2, &x);
        let change = self.multihead_attn.attend(&queries, memory, memory, memory_mask);
        self.after_feed_forward(&self.norm3, &self.residual.leave(&self.norm2, &x, &change))
    }
}
