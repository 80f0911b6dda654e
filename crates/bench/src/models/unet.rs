//! A U-Net (Ronneberger et al., 2015) of three levels, with the layers of a diffusion model.

use gradwright::prelude::*;

const GROUPS: usize = 8;

#[derive(Module)]
struct Block {
    conv1: Conv2d,
    norm1: GroupNorm,
    conv2: Conv2d,
    norm2: GroupNorm,
}

#[graph]
impl Block {
    fn new(inputs: usize, outputs: usize) -> Self {
        Self {
            conv1: Conv2d::new(inputs, outputs, 3).padding(1),
            norm1: GroupNorm::new(GROUPS, outputs),
            conv2: Conv2d::new(outputs, outputs, 3).padding(1),
            norm2: GroupNorm::new(GROUPS, outputs),
        }
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        let h = self.norm1.forward(&self.conv1.forward(x)).silu();
        self.norm2.forward(&self.conv2.forward(&h)).silu()
    }
}

/// Maps images to images of the same shape.
#[derive(Module)]
pub struct UNet {
    down1: Block,
    down2: Block,
    middle: Block,
    doubling: ConvTranspose2d,
    up2: Block,
    up1: Block,
    out: Conv2d,
    pool: AvgPool2d,
}

impl UNet {
    pub fn new() -> Self {
        Self {
            down1: Block::new(3, 32),
            down2: Block::new(32, 64),
            middle: Block::new(64, 128),
            doubling: ConvTranspose2d::new(128, 64, 2).stride(2),
            up2: Block::new(64 + 64, 64),
            up1: Block::new(64 + 32, 32),
            out: Conv2d::new(32, 3, 1),
            pool: AvgPool2d::new(2),
        }
    }
}

#[graph]
impl Layer for UNet {
    type In = Tensor;
    type Output = Tensor;

    fn forward(&self, images: &Tensor) -> Tensor {
        let full = self.down1.forward(images);
        let half = self.down2.forward(&self.pool.forward(&full));
        let h = self.doubling.forward(&self.middle.forward(&self.pool.forward(&half)));
        let h = self.up2.forward(&cat(&[h, half], 1));
        let h = h.interpolate([images.size(2), images.size(3)], Interpolation::Nearest);
        self.out.forward(&self.up1.forward(&cat(&[h, full], 1)))
    }
}
