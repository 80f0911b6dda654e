//! A small vision transformer (Dosovitskiy et al., 2021), without dropout.

use gradwright::prelude::*;

use super::gpt2::Block;

const LAYERS: usize = 4;
const WIDTH: usize = 192;
const PATCH: usize = 4;

#[derive(Module)]
pub struct Vit {
    class_token: Param,
    positions: Param,
    patches: Conv2d,
    blocks: Vec<Block>,
    norm: LayerNorm,
    head: Linear,
}

impl Vit {
    /// For square images of this `side`.
    pub fn new(side: usize, classes: usize) -> Self {
        Self {
            class_token: Param::new(Tensor::zeros([1, 1, WIDTH])),
            positions: Param::new(Tensor::randn([(side / PATCH).pow(2) + 1, WIDTH]) * 0.02),
            patches: Conv2d::new(3, WIDTH, PATCH).stride(PATCH),
            blocks: (0..LAYERS).map(|_| Block::new(WIDTH, false)).collect(),
            norm: LayerNorm::new([WIDTH]),
            head: Linear::new(WIDTH, classes),
        }
    }
}

#[graph]
impl Layer for Vit {
    type In = Tensor;
    type Output = Tensor;

    fn forward(&self, images: &Tensor) -> Tensor {
        let patches = self.patches.forward(images).flatten(2).transpose(1, 2);
        let class_token = self.class_token.expand([images.size(0), 1, WIDTH]);
        let mut x = cat(&[class_token, patches], 1) + &self.positions;
        for block in &self.blocks {
            x = block.forward(&x);
        }
        self.head.forward(&self.norm.forward(&x.select(1, 0)))
    }
}
