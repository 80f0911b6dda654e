//! A model with a list of blocks, for sharding its parameters.

use gradwright::parallel::Distributed;
use gradwright::prelude::*;

use crate::models::randn;

#[derive(Module, Clone)]
pub struct Block {
    pub layer: Linear,
    /// Read only on a branch.
    pub sometimes: Linear,
    pub unused: Param,
}

#[graph]
impl Block {
    fn run(&self, x: &Tensor, takes_branch: bool) -> Tensor {
        let mut h = self.layer.forward(x).tanh() + x;
        if takes_branch {
            h = self.sometimes.forward(&h).tanh();
        }
        h
    }

    #[graph(recompute)]
    pub fn recomputed(&self, x: &Tensor, takes_branch: bool) -> Tensor {
        gathered(self).run(x, takes_branch)
    }

    pub fn kept(&self, x: &Tensor) -> Tensor {
        gathered(self).run(x, false)
    }
}

/// The blocks are sharded, and the head is on every rank.
#[derive(Module, Clone)]
pub struct Stack {
    pub blocks: Vec<Block>,
    pub head: Linear,
}

impl Stack {
    pub fn new(seed: u64) -> Self {
        gradwright::seed(seed);
        let block = |_| Block {
            layer: Linear::new(3, 3),
            sometimes: Linear::new(3, 3),
            unused: Param::new(Tensor::randn([2])),
        };
        let mut net = Self { blocks: (0..3).map(block).collect(), head: Linear::new(3, 4) };
        net.set_dtype(DType::F64);
        net
    }

    /// With the values of `new(0)`, although the other ranks start from others.
    pub fn sharded(world: &World) -> Self {
        let mut net = Self::new(world.rank() as u64);
        world.shard_parameters(&mut net.blocks).unwrap();
        net
    }
}

#[graph]
impl Stack {
    /// The first block runs twice, and the last keeps its weights for the backward pass.
    pub fn logits(&self, x: &Tensor, takes_branch: bool) -> Tensor {
        let mut h = x.clone();
        for block in [0, 1, 0] {
            h = self.blocks[block].recomputed(&h, takes_branch);
        }
        self.head.forward(&self.blocks[2].kept(&h))
    }

    pub fn loss(&self, x: &Tensor) -> Tensor {
        self.logits(x, false).pow(2).mean(..)
    }
}

pub type Divided = Sharded<Box<dyn Optimizer>>;

/// An optimizer of this kind and gradients, both sharded.
pub fn join(world: &World, net: &mut impl Module, kind: usize) -> (Divided, Distributed<Grads>) {
    let optimizer = Sharded::new(crate::models::optimizer(kind), world, net);
    let grads = Grads::new(net).across(world, net).unwrap().sharded(&optimizer);
    (optimizer, grads)
}

/// The same on every rank.
pub fn batch_of(step: usize, rows: usize) -> Tensor {
    gradwright::seed(100 + step as u64);
    randn([rows, 3])
}

/// This rank's rows, when the ranks have these numbers of them.
pub fn rows_of(world: &World, x: &Tensor, sizes: &[usize]) -> Tensor {
    x.narrow(0, sizes[..world.rank()].iter().sum(), sizes[world.rank()])
}
