//! The workloads' networks, with their parameters in the peers' order.

mod gcn;
mod gpt2;
mod lstm;
mod mobilenet;
mod ode;
mod recsys;
mod siren;
mod unet;
mod vit;

use gradwright::prelude::*;
use gradwright_models::{ResNet, ResNetConfig};

pub use self::gcn::{Edges, Gcn};
pub use self::gpt2::Gpt2;
pub use self::lstm::Recurrent;
pub use self::mobilenet::MobileNet;
pub use self::ode::Oscillators;
pub use self::recsys::Recommender;
pub use self::siren::Siren;
pub use self::unet::UNet;
pub use self::vit::Vit;

/// Linear layers with ReLU, or else tanh, between them.
#[derive(Module, Clone)]
pub struct Mlp {
    layers: Vec<Linear>,
    tanh: bool,
}

#[graph]
impl Mlp {
    pub fn relu(widths: &[usize]) -> Self {
        Self {
            layers: widths.windows(2).map(|pair| Linear::new(pair[0], pair[1])).collect(),
            tanh: false,
        }
    }

    pub fn tanh(widths: &[usize]) -> Self {
        Self { tanh: true, ..Self::relu(widths) }
    }

    /// The sum of the one output's second derivatives by the two inputs, for each row.
    pub fn laplacian(&self, x: &Tensor) -> Tensor {
        self.curvature(x, 0) + self.curvature(x, 1)
    }

    fn curvature(&self, x: &Tensor, axis: usize) -> Tensor {
        grad!(|x| grad!(|x| self.forward(x).sum(..), x).narrow(1, axis, 1).sum(..), x)
            .narrow(1, axis, 1)
    }
}

#[graph]
impl Layer for Mlp {
    type In = Tensor;
    type Output = Tensor;

    fn forward(&self, x: &Tensor) -> Tensor {
        let mut h = self.layers[0].forward(x);
        for layer in &self.layers[1..] {
            h = layer.forward(&if self.tanh { h.tanh() } else { h.relu() });
        }
        h
    }
}

#[derive(Module, Clone)]
pub struct Cnn {
    conv1: Conv2d,
    conv2: Conv2d,
    pool: MaxPool2d,
    head: Mlp,
}

impl Cnn {
    pub fn new() -> Self {
        Self {
            conv1: Conv2d::new(1, 32, 3),
            conv2: Conv2d::new(32, 64, 3),
            pool: MaxPool2d::new(2),
            head: Mlp::relu(&[1600, 128, 10]),
        }
    }
}

#[graph]
impl Layer for Cnn {
    type In = Tensor;
    type Output = Tensor;

    fn forward(&self, x: &Tensor) -> Tensor {
        let h = self.pool.forward(&self.conv1.forward(x)).relu();
        let h = self.pool.forward(&self.conv2.forward(&h)).relu();
        self.head.forward(&h.flatten(1))
    }
}

/// ResNet-18 with an eighth of its channels.
pub fn narrow_resnet(classes: usize) -> ResNet {
    let config = ResNetConfig { stem: 8, widths: [8, 16, 32, 64], ..ResNetConfig::RESNET18 };
    ResNet::new(&config, classes)
}

#[derive(Module, Clone)]
struct EncoderLayer {
    qkv: Linear,
    out: Linear,
    norm1: LayerNorm,
    up: Linear,
    down: Linear,
    norm2: LayerNorm,
    heads: AttentionHeads,
}

#[graph]
impl EncoderLayer {
    fn new(width: usize, heads: usize, hidden: usize) -> Self {
        Self {
            qkv: Linear::new(width, 3 * width),
            out: Linear::new(width, width),
            norm1: LayerNorm::new([width]).eps(1e-12),
            up: Linear::new(width, hidden),
            down: Linear::new(hidden, width),
            norm2: LayerNorm::new([width]).eps(1e-12),
            heads: AttentionHeads::new(heads),
        }
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        let qkv = self.qkv.forward(x).split(x.shape()[2], 2);
        let attended = self.heads.attend(&qkv[0], &qkv[1], &qkv[2], None);
        let x = self.norm1.forward(&(x + self.out.forward(&attended)));
        self.norm2.forward(&(&x + self.down.forward(&self.up.forward(&x).gelu())))
    }
}

#[derive(Module, Clone)]
pub struct Encoder {
    layers: Vec<EncoderLayer>,
    head: Linear,
}

impl Encoder {
    pub fn new() -> Self {
        Self { layers: vec![EncoderLayer::new(256, 4, 1024); 4], head: Linear::new(256, 2) }
    }
}

#[graph]
impl Layer for Encoder {
    type In = Tensor;
    type Output = Tensor;

    fn forward(&self, x: &Tensor) -> Tensor {
        let mut h = x.clone();
        for layer in &self.layers {
            h = layer.forward(&h);
        }
        self.head.forward(&h.mean(1))
    }
}

#[derive(Module, Clone)]
pub struct MultiTask {
    trunk: Mlp,
    heads: Vec<Mlp>,
}

#[graph]
impl MultiTask {
    pub fn new(tasks: usize) -> Self {
        Self::with_trunk(&[256, 512, 512, 256], tasks)
    }

    pub fn with_trunk(widths: &[usize], tasks: usize) -> Self {
        Self { trunk: Mlp::relu(widths), heads: vec![Mlp::relu(&[256, 64, 1]); tasks] }
    }

    pub fn losses(&self, x: &Tensor, targets: &[Tensor]) -> Vec<Tensor> {
        let features = self.trunk.forward(x).relu();
        self.heads.iter().zip(targets).map(|(head, y)| mse(&head.forward(&features), y)).collect()
    }
}
