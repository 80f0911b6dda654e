//! Reducing gradients over the ranks.

mod ahead;
mod bucket;
mod compression;
mod distributed;
mod meeting;
mod plan;
mod replica;
mod syncing;

use gradwright_autodiff::{Grads, Jacobian, Module, Sink};

pub use self::bucket::Bucket;
pub use self::compression::bf16_compressed;
pub use self::distributed::Distributed;
use self::meeting::Meetings;
pub(crate) use self::replica::{Replica, read_all};
pub use self::syncing::Syncing;
use crate::World;
use crate::error::Result;

/// A sink that can be spread over ranks: [`Grads`] or [`Jacobian`].
pub trait Across: Sink + LossRows + Sized {
    /// Joins these gradients to the other ranks', and gives every rank the parameters and buffers
    /// of rank 0. From here on a step panics unless the gradients have been reduced.
    ///
    /// # Errors
    /// If the ranks' models differ, or a parameter is on the CPU on only some of them.
    ///
    /// # Panics
    /// If the gradients were not made for `model`.
    #[track_caller]
    fn across(
        self,
        world: &World,
        model: &mut (impl Module + ?Sized),
    ) -> Result<Distributed<Self>> {
        let (index, given) = (self.index(), self.index().slots_of("across", &*model));
        if let Some(slot) = index.slots().find(|slot| !given.contains(slot)) {
            panic!("across: the model given lacks `{}`, which needs a broadcast", index.name(slot));
        }
        if world.size() > 1 {
            let lives = index.slots().map(|slot| index.life(slot));
            lives.filter(|life| life.home().is_none()).for_each(|life| life.watch());
        }
        world.broadcast_module(model, 0)?;
        let mut meetings = Meetings::new(world, index, &*model);
        meetings.meet(world, 1.0)?;
        Ok(Distributed::new(self, world, meetings))
    }
}

impl Across for Grads {}
impl Across for Jacobian {}

/// The hidden side of [`Across`]: a sink seen as one [`Grads`] for each loss that it keeps apart.
pub trait LossRows {
    /// How many there are.
    fn row_count(&self) -> usize;
    /// One of them.
    fn grads_of(&mut self, row: usize) -> &mut Grads;
}

impl LossRows for Grads {
    fn row_count(&self) -> usize {
        1
    }

    fn grads_of(&mut self, _: usize) -> &mut Grads {
        self
    }
}

impl LossRows for Jacobian {
    fn row_count(&self) -> usize {
        self.loss_count()
    }

    fn grads_of(&mut self, row: usize) -> &mut Grads {
        self.row_mut(row)
    }
}

/// How much went into a reduction, over all ranks. It is the same on every rank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reduced {
    counts: Vec<usize>,
}

impl Reduced {
    /// The samples counted by `batch`, or the micro-batches under `weigh` or `averaging`, or else the
    /// ranks that ran a backward pass. For a [`Jacobian`] it is the largest of [`counts`](Self::counts).
    pub fn count(&self) -> usize {
        self.counts.iter().copied().max().unwrap_or(0)
    }

    /// The count of each loss of a [`Jacobian`]; for [`Grads`], the one count.
    pub fn counts(&self) -> &[usize] {
        &self.counts
    }

    /// Whether no rank had any data, which is when all leave their loop together.
    pub fn is_empty(&self) -> bool {
        self.count() == 0
    }
}
