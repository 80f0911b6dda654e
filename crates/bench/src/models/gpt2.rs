//! GPT-2 (Radford et al., 2019) without dropout, with its parameters in the peer's order.

use gradwright::prelude::*;

const HEAD_WIDTH: usize = 64;

#[derive(Module)]
pub struct Block {
    norm1: LayerNorm,
    qkv: Linear,
    out: Linear,
    norm2: LayerNorm,
    up: Linear,
    down: Linear,
    heads: AttentionHeads,
}

#[graph]
impl Block {
    pub fn new(width: usize, causal: bool) -> Self {
        Self {
            norm1: LayerNorm::new([width]),
            qkv: Linear::new(width, 3 * width),
            out: Linear::new(width, width),
            norm2: LayerNorm::new([width]),
            up: Linear::new(width, 4 * width),
            down: Linear::new(4 * width, width),
            heads: AttentionHeads::new(width / HEAD_WIDTH).causal(causal),
        }
    }

    pub fn forward(&self, x: &Tensor) -> Tensor {
        let qkv = self.qkv.forward(&self.norm1.forward(x)).split(x.size(2), 2);
        let x = x + self.out.forward(&self.heads.attend(&qkv[0], &qkv[1], &qkv[2], None));
        &x + self.down.forward(&self.up.forward(&self.norm2.forward(&x)).gelu_tanh())
    }
}

/// Maps tokens `[batch, time]` to logits `[batch * time, vocabulary]`.
#[derive(Module)]
pub struct Gpt2 {
    tokens: Embedding,
    positions: Embedding,
    blocks: Vec<Block>,
    norm: LayerNorm,
}

impl Gpt2 {
    pub fn new(vocabulary: usize, context: usize, width: usize, layers: usize) -> Self {
        Self {
            tokens: Embedding::new(vocabulary, width),
            positions: Embedding::new(context, width),
            blocks: (0..layers).map(|_| Block::new(width, true)).collect(),
            norm: LayerNorm::new([width]),
        }
    }
}

#[graph]
impl Layer for Gpt2 {
    type In = Tensor;
    type Output = Tensor;

    fn forward(&self, ids: &Tensor) -> Tensor {
        let mut x = self.tokens.forward(ids) + self.positions.forward(&Tensor::arange(ids.size(1)));
        for block in &self.blocks {
            x = block.forward(&x);
        }
        let rows = self.norm.forward(&x).reshape([ids.numel(), x.size(2)]);
        rows.linear(&self.tokens.weight, None)
    }
}
