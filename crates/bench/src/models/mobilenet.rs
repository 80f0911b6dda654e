//! The first seven blocks of MobileNetV2 (Sandler et al., 2018), with a small head.

use gradwright::prelude::*;

/// Each block's inputs, expansion, outputs and stride.
const BLOCKS: [[usize; 4]; 7] = [
    [32, 1, 16, 1],
    [16, 6, 24, 2],
    [24, 6, 24, 1],
    [24, 6, 32, 2],
    [32, 6, 32, 1],
    [32, 6, 32, 1],
    [32, 6, 64, 2],
];

#[graph]
fn relu6(x: &Tensor) -> Tensor {
    x.clamp(0.0, 6.0)
}

#[derive(Module)]
struct ConvNorm {
    conv: Conv2d,
    norm: BatchNorm,
}

#[graph]
impl ConvNorm {
    fn new(conv: Conv2d) -> Self {
        Self { norm: BatchNorm::new(conv.weight.size(0)), conv: conv.no_bias() }
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        self.norm.forward(&self.conv.forward(x))
    }
}

#[derive(Module)]
struct InvertedResidual {
    expand: Option<ConvNorm>,
    depthwise: ConvNorm,
    project: ConvNorm,
}

#[graph]
impl InvertedResidual {
    fn new(sizes: [usize; 4]) -> Self {
        let [inputs, expansion, outputs, stride] = sizes;
        let hidden = inputs * expansion;
        let depthwise = Conv2d::new(hidden, hidden, 3).stride(stride).padding(1).groups(hidden);
        Self {
            expand: (expansion > 1).then(|| ConvNorm::new(Conv2d::new(inputs, hidden, 1))),
            depthwise: ConvNorm::new(depthwise),
            project: ConvNorm::new(Conv2d::new(hidden, outputs, 1)),
        }
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        let h = match &self.expand {
            Some(expand) => relu6(&expand.forward(x)),
            None => x.clone(),
        };
        let h = self.project.forward(&relu6(&self.depthwise.forward(&h)));
        if h.shape() == x.shape() { h + x } else { h }
    }
}

#[derive(Module)]
pub struct MobileNet {
    stem: ConvNorm,
    blocks: Vec<InvertedResidual>,
    last: ConvNorm,
    head: Linear,
}

impl MobileNet {
    pub fn new(classes: usize) -> Self {
        Self {
            stem: ConvNorm::new(Conv2d::new(3, 32, 3).stride(2).padding(1)),
            blocks: BLOCKS.map(InvertedResidual::new).into(),
            last: ConvNorm::new(Conv2d::new(64, 256, 1)),
            head: Linear::new(256, classes),
        }
    }
}

#[graph]
impl Layer for MobileNet {
    type In = Tensor;
    type Output = Tensor;

    fn forward(&self, images: &Tensor) -> Tensor {
        let mut h = relu6(&self.stem.forward(images));
        for block in &self.blocks {
            h = block.forward(&h);
        }
        self.head.forward(&relu6(&self.last.forward(&h)).adaptive_avg_pool2d(1).flatten(1))
    }
}
