//! ResNet-18 (He et al., 2016), with torchvision's names and initialisation.

use gradwright::nn::init::{Fan, RELU_GAIN, kaiming_normal};
use gradwright::prelude::*;

/// Maps images `[N, 3, H, W]` to logits `[N, classes]`.
#[derive(Module, Clone, Debug)]
pub struct ResNet18 {
    /// The 7×7 stem.
    pub conv1: Conv2d,
    /// The stem's norm.
    pub bn1: BatchNorm,
    maxpool: MaxPool2d,
    /// 64 channels, at a quarter of the image's size.
    pub layer1: [BasicBlock; 2],
    /// 128 channels, at an eighth.
    pub layer2: [BasicBlock; 2],
    /// 256 channels, at a sixteenth.
    pub layer3: [BasicBlock; 2],
    /// 512 channels, at a thirty-second.
    pub layer4: [BasicBlock; 2],
    /// The classifier.
    pub fc: Linear,
}

impl ResNet18 {
    /// An untrained network.
    pub fn new(classes: usize) -> Self {
        let stage = |inputs, outputs, stride| {
            [BasicBlock::new(inputs, outputs, stride), BasicBlock::new(outputs, outputs, 1)]
        };
        Self {
            conv1: convolution(3, 64, 7, 2),
            bn1: BatchNorm::new(64),
            maxpool: MaxPool2d::new(3).stride(2).padding(1),
            layer1: stage(64, 64, 1),
            layer2: stage(64, 128, 2),
            layer3: stage(128, 256, 2),
            layer4: stage(256, 512, 2),
            fc: Linear::new(512, classes),
        }
    }
}

#[graph]
impl ResNet18 {
    /// What the classifier reads: `[N, 512]`.
    pub fn features(&self, images: &Tensor) -> Tensor {
        let mut h = self.maxpool.forward(&self.bn1.forward(&self.conv1.forward(images)).relu());
        for stage in [&self.layer1, &self.layer2, &self.layer3, &self.layer4] {
            for block in stage {
                h = block.forward(&h);
            }
        }
        h.mean([2, 3])
    }
}

#[graph]
impl Layer for ResNet18 {
    type In = Tensor;
    type Output = Tensor;

    fn forward(&self, images: &Tensor) -> Tensor {
        self.fc.forward(&self.features(images))
    }
}

/// Two 3×3 convolutions and a shortcut around them.
#[derive(Module, Clone, Debug)]
pub struct BasicBlock {
    conv1: Conv2d,
    bn1: BatchNorm,
    conv2: Conv2d,
    bn2: BatchNorm,
    downsample: Option<(Conv2d, BatchNorm)>,
}

impl BasicBlock {
    /// A block whose shortcut is a 1×1 convolution if the shape changes.
    pub fn new(inputs: usize, outputs: usize, stride: usize) -> Self {
        Self {
            conv1: convolution(inputs, outputs, 3, stride),
            bn1: BatchNorm::new(outputs),
            conv2: convolution(outputs, outputs, 3, 1),
            bn2: BatchNorm::new(outputs),
            downsample: (stride != 1 || inputs != outputs)
                .then(|| (convolution(inputs, outputs, 1, stride), BatchNorm::new(outputs))),
        }
    }
}

#[graph]
impl Layer for BasicBlock {
    type In = Tensor;
    type Output = Tensor;

    fn forward(&self, x: &Tensor) -> Tensor {
        let h = self.bn1.forward(&self.conv1.forward(x)).relu();
        let h = self.bn2.forward(&self.conv2.forward(&h));
        let sum = match &self.downsample {
            Some((conv, norm)) => h + norm.forward(&conv.forward(x)),
            None => h + x,
        };
        sum.relu()
    }
}

fn convolution(inputs: usize, outputs: usize, kernel: usize, stride: usize) -> Conv2d {
    let mut conv =
        Conv2d::new(inputs, outputs, kernel).stride(stride).padding(kernel / 2).no_bias();
    conv.weight.set(kaiming_normal([outputs, inputs, kernel, kernel], Fan::Out, RELU_GAIN));
    conv
}
