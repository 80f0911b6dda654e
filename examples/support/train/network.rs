//! The model. It has no dropout or batch norm, so how a batch is split changes only rounding.

use gradwright::prelude::*;

/// Images smaller than this are padded in each convolution, or little would be left of them.
const UNPADDED_SIDE: usize = 16;
/// The units of a hidden layer.
const WIDTH: usize = 128;

/// A trunk and a hidden layer, shared by one linear head for each task.
#[derive(Module, Clone, Debug)]
pub struct Network {
    #[module(flatten)]
    trunk: Trunk,
    hidden: Linear,
    heads: Vec<Linear>,
}

#[derive(Module, Clone, Debug)]
enum Trunk {
    Images { conv1: Conv2d, conv2: Conv2d, pool: MaxPool2d },
    Table { input: Linear },
}

impl Network {
    /// The least height and width that survive both poolings.
    pub const SMALLEST_SIDE: usize = 4;

    /// A convolutional network for images of this height and width, and each task's classes.
    pub fn for_images(image_size: [usize; 2], classes: &[usize]) -> Self {
        let padding = usize::from(image_size.iter().any(|&side| side < UNPADDED_SIDE));
        let shrunk = |side: usize| (side + 2 * padding - 2) / 2;
        let [height, width] = image_size.map(shrunk).map(shrunk);
        let trunk = Trunk::Images {
            conv1: Conv2d::new(1, 32, 3).padding(padding),
            conv2: Conv2d::new(32, 64, 3).padding(padding),
            pool: MaxPool2d::new(2),
        };
        Self::on(trunk, 64 * height * width, classes)
    }

    /// A multilayer perceptron for rows of this many features, and each task's classes.
    pub fn for_table(features: usize, classes: &[usize]) -> Self {
        Self::on(Trunk::Table { input: Linear::new(features, WIDTH) }, WIDTH, classes)
    }

    fn on(trunk: Trunk, features: usize, classes: &[usize]) -> Self {
        let hidden = Linear::new(features, WIDTH);
        Self { trunk, hidden, heads: classes.iter().map(|&n| Linear::new(WIDTH, n)).collect() }
    }
}

#[graph]
impl Trunk {
    fn forward(&self, inputs: &Tensor) -> Tensor {
        match self {
            Self::Images { conv1, conv2, pool } => {
                // Pooling before the ReLU gives the same result for a quarter of the work.
                let h = pool.forward(&conv1.forward(inputs)).relu();
                pool.forward(&conv2.forward(&h)).relu().flatten(1)
            }
            Self::Table { input } => input.forward(inputs).relu(),
        }
    }
}

#[graph(check)]
impl Network {
    /// The logits of each task.
    pub fn forward(&self, inputs: &Tensor) -> Vec<Tensor> {
        let features = self.hidden.forward(&self.trunk.forward(inputs)).relu();
        let mut logits = vec![];
        for head in &self.heads {
            logits.push(head.forward(&features));
        }
        logits
    }

    /// The mean cross-entropy of each task.
    pub fn losses(&self, inputs: &Tensor, labels: &[Tensor]) -> Vec<Tensor> {
        let logits = self.forward(inputs);
        let mut losses = vec![];
        for (logits, labels) in logits.iter().zip(labels) {
            losses.push(cross_entropy(logits, labels));
        }
        losses
    }
}
