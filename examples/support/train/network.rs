//! The model. It has no dropout or batch norm, so how a batch is split changes only rounding.

use gradwright::parallel::{self, Mixture};
use gradwright::prelude::*;

/// Images smaller than this are padded in each convolution, or little would be left of them.
const UNPADDED_SIDE: usize = 16;
/// The units of a hidden layer.
const WIDTH: usize = 128;
/// The weight of the loss that evens out the experts' loads.
const BALANCE: f64 = 0.01;

/// A trunk and a hidden layer, shared by one linear head for each task.
#[derive(Module, Clone, Debug)]
pub struct Network {
    #[module(flatten)]
    trunk: Trunk,
    hidden: Linear,
    mixture: Option<Mixture<Linear, Sequential>>,
    heads: Vec<Linear>,
    /// Whether each layer is gathered for its call, and keeps only its input for the backward.
    recomputes: bool,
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
        let heads = classes.iter().map(|&n| Linear::new(WIDTH, n)).collect();
        Self { trunk, hidden, mixture: None, heads, recomputes: false }
    }

    /// Adds the answer of one of `count` experts to the hidden layer's. Each worker holds its share.
    ///
    /// # Errors
    /// If the workers disagree.
    pub fn with_experts(self, world: &World, count: usize) -> Result<Self, parallel::Error> {
        let layer = || Linear::new(WIDTH, WIDTH);
        let expert = |_| Sequential::new().then(layer()).then(Relu).then(layer());
        let gate = Linear::new(WIDTH, count).no_bias();
        Ok(Self { mixture: Some(Mixture::across(world, gate, count, expert)?), ..self })
    }

    /// Whether to run each layer again in the backward pass, as sharded parameters and offload need.
    #[must_use]
    pub fn recomputing(self, recomputes: bool) -> Self {
        Self { recomputes, ..self }
    }
}

#[graph]
fn apply<L>(layer: &L, x: &Tensor, recomputes: bool) -> L::Output
where
    L: Layer<In = Tensor> + Clone + Send + Sync + 'static,
{
    if recomputes { recomputed(layer, x) } else { layer.forward(x) }
}

#[graph(recompute)]
fn recomputed<L>(layer: &L, x: &Tensor) -> L::Output
where
    L: Layer<In = Tensor> + Clone + Send + Sync + 'static,
{
    gathered(layer).forward(x)
}

#[graph]
impl Layer for Trunk {
    type In = Tensor;
    type Output = Tensor;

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
        self.logits_and_balance(inputs).0
    }

    fn logits_and_balance(&self, inputs: &Tensor) -> (Vec<Tensor>, Option<Tensor>) {
        let features = apply(&self.trunk, inputs, self.recomputes);
        let mut features = apply(&self.hidden, &features, self.recomputes).relu();
        let mut balance = None;
        if let Some(mixture) = &self.mixture {
            let (answers, loss) = apply(mixture, &features, self.recomputes);
            features += answers;
            balance = Some(loss);
        }
        let mut logits = vec![];
        for head in &self.heads {
            logits.push(apply(head, &features, self.recomputes));
        }
        (logits, balance)
    }

    /// The mean cross-entropy of each task and then, with experts, their load-balancing loss.
    pub fn losses(&self, inputs: &Tensor, labels: &[Tensor]) -> Vec<Tensor> {
        let (logits, balance) = self.logits_and_balance(inputs);
        let mut losses = vec![];
        for (logits, labels) in logits.iter().zip(labels) {
            losses.push(cross_entropy(logits, labels));
        }
        if let Some(balance) = balance {
            losses.push(balance * BALANCE);
        }
        losses
    }
}
