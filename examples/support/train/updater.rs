//! The optimizer, which is whole on each worker or divided among them.

use std::ops::{Deref, DerefMut};

use gradwright::prelude::*;

use crate::data::Failure;

const SECTION: &str = "optimizer";

/// An optimizer that saves and loads this worker's part of its state.
pub enum Updater {
    /// With all the state.
    Whole(Box<dyn Optimizer>),
    /// With that of some parameters.
    Divided(Sharded<Box<dyn Optimizer>>),
}

impl Updater {
    /// Divides the state of `optimizer` among the workers, if it `is_divided`.
    pub fn new(
        world: &World,
        optimizer: Box<dyn Optimizer>,
        is_divided: bool,
        net: &impl Params,
    ) -> Self {
        match is_divided {
            true => Self::Divided(Sharded::new(optimizer, world, net)),
            false => Self::Whole(optimizer),
        }
    }

    /// Reads this worker's part of the saved state. Without `lr` the run keeps its rate, which need
    /// not be the default.
    pub fn load(
        &mut self,
        net: &impl Params,
        saved: &Checkpoint,
        lr: Option<f64>,
    ) -> Result<(), Failure> {
        match self {
            Self::Whole(optimizer) => optimizer.load_state(net, &saved.section(SECTION)?)?,
            Self::Divided(optimizer) => optimizer.load_section(net, saved, SECTION)?,
        }
        let saved_lr = saved.tensor(SECTION, "lr")?.item();
        self.set_lr(lr.unwrap_or(saved_lr));
        Ok(())
    }

    /// Adds this worker's part of the state.
    pub fn add_to(&self, checkpoint: Checkpoint) -> Checkpoint {
        let own = match self {
            Self::Whole(optimizer) => optimizer,
            Self::Divided(optimizer) => optimizer.local(),
        };
        checkpoint.with_section(SECTION, own.named_state())
    }
}

impl Deref for Updater {
    type Target = dyn Optimizer;
    fn deref(&self) -> &Self::Target {
        match self {
            Self::Whole(optimizer) => optimizer,
            Self::Divided(optimizer) => optimizer,
        }
    }
}

impl DerefMut for Updater {
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::Whole(optimizer) => optimizer,
            Self::Divided(optimizer) => optimizer,
        }
    }
}
