//! The models of the scenarios, in `f64` so that comparisons can be tight.

use gradwright::prelude::*;

pub fn vector(values: &[f64]) -> Tensor {
    Tensor::from_vec(values.to_vec(), [values.len()])
}

pub fn param(values: &[f64]) -> Param {
    Param::new(vector(values))
}

pub fn randn(shape: [usize; 2]) -> Tensor {
    Tensor::randn(shape).to_dtype(DType::F64)
}

/// This rank's rows of `x`.
pub fn own_rows(world: &World, x: &Tensor) -> Tensor {
    let rows = world.share(x.size(0));
    x.narrow(0, rows.start, rows.len())
}

/// The mean of `(w·x)²`. At `w` = 1 a sample's gradient is `2x²`.
#[graph]
pub fn square(w: &Tensor, x: &Tensor) -> Tensor {
    let y = w * x;
    (&y * &y).mean(..)
}

#[derive(Module, Clone)]
pub struct Square {
    pub w: Param,
}

impl Square {
    pub fn new() -> Self {
        Self { w: param(&[1.0]) }
    }
}

/// The sample of this rank: 1 on rank 0, and 2 on rank 1.
pub fn sample(world: &World) -> Tensor {
    vector(&[world.rank() as f64 + 1.0])
}

#[track_caller]
pub fn value(grads: &Grads, name: &str) -> f64 {
    grads.get(name).expect("the gradient is present").item()
}

/// A trunk, one of two experts or neither, and a head. Nothing reads `unused`.
#[derive(Module, Clone)]
pub struct Branching {
    pub trunk: Linear,
    pub experts: Vec<Linear>,
    pub unused: Linear,
    pub head: Linear,
}

impl Branching {
    pub fn new(seed: u64) -> Self {
        gradwright::seed(seed);
        let mut net = Self {
            trunk: Linear::new(3, 5),
            experts: vec![Linear::new(5, 5), Linear::new(5, 5)],
            unused: Linear::new(2, 2),
            head: Linear::new(5, 2),
        };
        net.set_dtype(DType::F64);
        net
    }
}

#[graph]
impl Branching {
    pub fn forward(&self, x: &Tensor, expert: usize) -> Tensor {
        let mut h = self.trunk.forward(x).tanh();
        if expert < self.experts.len() {
            h = self.experts[expert].forward(&h).tanh() + &h;
        }
        self.head.forward(&h)
    }

    pub fn loss(&self, x: &Tensor, expert: usize) -> Tensor {
        let error = self.forward(x, expert) - x.narrow(1, 0, 2) * 3.0;
        (&error * &error).mean(..)
    }
}

/// One optimizer of each kind, with state.
pub fn optimizer(kind: usize) -> Box<dyn Optimizer> {
    match kind {
        0 => Box::new(Sgd::new(0.05).momentum(0.9).weight_decay(0.01)),
        1 => Box::new(Adam::new(0.01)),
        2 => Box::new(AdamW::new(0.01).amsgrad(true).schedule(Schedule::cosine(5, 0.0))),
        3 => Box::new(RmsProp::new(0.01).momentum(0.5).centered(true)),
        _ => Box::new(Lamb::new(0.01)),
    }
}

pub const OPTIMIZERS: usize = 5;
