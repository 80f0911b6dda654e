//! The model. It has no dropout or batch norm, so how a batch is split changes only rounding.

use gradwright::prelude::*;

/// Images smaller than this are padded in each convolution, or little would be left of them.
const UNPADDED_SIDE: usize = 16;

/// Two convolutions and a hidden layer, shared by one linear head for each task.
#[derive(Module, Clone, Debug)]
pub struct Network {
    conv1: Conv2d,
    conv2: Conv2d,
    pool: MaxPool2d,
    hidden: Linear,
    heads: Vec<Linear>,
}

impl Network {
    /// The least height and width that survive both poolings.
    pub const SMALLEST_SIDE: usize = 4;

    /// A new network for images of this height and width.
    pub fn new(image_size: [usize; 2], classes: usize, tasks: usize) -> Self {
        let padding = usize::from(image_size.iter().any(|&side| side < UNPADDED_SIDE));
        let shrunk = |side: usize| (side + 2 * padding - 2) / 2;
        let [height, width] = image_size.map(shrunk).map(shrunk);
        Self {
            conv1: Conv2d::new(1, 32, 3).padding(padding),
            conv2: Conv2d::new(32, 64, 3).padding(padding),
            pool: MaxPool2d::new(2),
            hidden: Linear::new(64 * height * width, 128),
            heads: (0..tasks).map(|_| Linear::new(128, classes)).collect(),
        }
    }
}

#[graph(check)]
impl Network {
    /// The logits of each task.
    pub fn forward(&self, images: &Tensor) -> Vec<Tensor> {
        // Pooling before the ReLU gives the same result for a quarter of the work.
        let h = self.pool.forward(&self.conv1.forward(images)).relu();
        let h = self.pool.forward(&self.conv2.forward(&h)).relu();
        let features = self.hidden.forward(&h.flatten(1)).relu();
        let mut logits = vec![];
        for head in &self.heads {
            logits.push(head.forward(&features));
        }
        logits
    }

    /// The mean cross-entropy of each task.
    pub fn losses(&self, images: &Tensor, labels: &[Tensor]) -> Vec<Tensor> {
        let logits = self.forward(images);
        let mut losses = vec![];
        for (logits, labels) in logits.iter().zip(labels) {
            losses.push(cross_entropy(logits, labels));
        }
        losses
    }
}
