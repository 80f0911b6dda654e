//! A BERT with its masked-language head. It has no dropout, so ranks change only the rounding.

use gradwright::nn::init::normal;
use gradwright::parallel;
use gradwright::prelude::*;

const HEADS: usize = 4;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub words: usize,
    pub positions: usize,
    pub dim: usize,
    pub layers: usize,
}

#[derive(Module)]
pub struct Bert {
    /// The head scores words with this table too.
    words: Embedding,
    positions: Embedding,
    norm: LayerNorm,
    blocks: Vec<Block>,
    head: Head,
}

#[derive(Module, Clone)]
struct Block {
    attention: MultiheadAttention,
    attention_norm: LayerNorm,
    up: Linear,
    down: Linear,
    norm: LayerNorm,
}

#[derive(Module, Clone)]
struct Head {
    dense: Linear,
    norm: LayerNorm,
    bias: Param,
}

impl Bert {
    /// With `sharded_over`, each block is sharded as soon as it is made, so no rank holds them all.
    pub fn new(sizes: Sizes, sharded_over: Option<&World>) -> Result<Self, parallel::Error> {
        let Sizes { words, positions, dim, layers } = sizes;
        let mut blocks = Vec::new();
        for _ in 0..layers {
            let mut block = Block {
                attention: MultiheadAttention::new(dim, HEADS),
                attention_norm: LayerNorm::new([dim]),
                up: Linear::new(dim, 4 * dim),
                down: Linear::new(4 * dim, dim),
                norm: LayerNorm::new([dim]),
            };
            sharded_over.map(|world| world.shard_parameters(&mut block)).transpose()?;
            blocks.push(block);
        }
        let table = |count: usize| {
            let mut table = Embedding::new(count, dim);
            table.weight.set(normal([count, dim], 0.0, 0.1));
            table
        };
        let (dense, bias) = (Linear::new(dim, dim), Param::new(Tensor::zeros([words])));
        let head = Head { dense, norm: LayerNorm::new([dim]), bias };
        let (words, positions, norm) = (table(words), table(positions), LayerNorm::new([dim]));
        Ok(Self { words, positions, norm, blocks, head })
    }
}

#[graph]
impl Block {
    /// Keeps only `x` for the backward pass, which gathers the weights again.
    #[graph(recompute)]
    fn forward(&self, x: &Tensor, mask: &Tensor) -> Tensor {
        let block = gathered(self);
        let h = block.attention_norm.forward(&(block.attention.self_attend(x, Some(mask)) + x));
        block.norm.forward(&(block.down.forward(&block.up.forward(&h).gelu()) + &h))
    }
}

#[graph(check)]
impl Bert {
    /// The score of every word at every position, `[B · T, words]`. `mask` is false on padding.
    pub fn logits(&self, tokens: &Tensor, mask: &Tensor) -> Tensor {
        let positions = self.positions.forward(&Tensor::arange(tokens.size(1)).to(tokens.device()));
        let mut h = self.norm.forward(&(self.words.forward(tokens) + positions));
        for block in &self.blocks {
            h = block.forward(&h, mask);
        }
        let h = h.reshape([tokens.numel(), h.size(2)]);
        let h = self.head.norm.forward(&self.head.dense.forward(&h).gelu());
        h.linear(&self.words.weight, None) + &self.head.bias
    }
}
