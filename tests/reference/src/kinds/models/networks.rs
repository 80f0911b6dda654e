//! The networks that several kinds share.

use gradwright::prelude::*;

use crate::config::Config;

#[derive(Module, Clone)]
pub struct FeedForward {
    fc1: Linear,
    fc2: Linear,
}

#[graph]
impl FeedForward {
    pub fn new(inputs: usize, hidden: usize, outputs: usize) -> Self {
        Self { fc1: Linear::new(inputs, hidden), fc2: Linear::new(hidden, outputs) }
    }

    pub fn forward(&self, x: &Tensor) -> Tensor {
        self.fc2.forward(&self.fc1.forward(x).gelu())
    }
}

#[derive(Module, Clone)]
pub struct TiedLanguageModel {
    embed: Embedding,
    ff: FeedForward,
    norm: LayerNorm,
    #[module(name = "head.bias")]
    head_bias: Param,
}

impl TiedLanguageModel {
    pub fn new(config: Config<'_>) -> Self {
        let (vocab, dim) = (config.size("vocab"), config.size("dim"));
        Self {
            embed: Embedding::new(vocab, dim),
            ff: FeedForward::new(dim, config.size("hidden"), dim),
            norm: LayerNorm::new([dim]),
            head_bias: Param::new(Tensor::zeros([vocab])),
        }
    }
}

#[graph]
impl TiedLanguageModel {
    /// The loss and the logits.
    pub fn loss(&self, tokens: &Tensor, target: &Tensor) -> (Tensor, Tensor) {
        let e = self.embed.forward(tokens);
        let h = self.norm.forward(&(self.ff.forward(&e) + e));
        let y = h.linear(&self.embed.weight, Some(&self.head_bias));
        (cross_entropy(&y.transpose(1, 2), target), y)
    }
}
