//! Parameters whose values are on one rank alone.

use std::any::Any;
use std::fmt;
use std::panic::AssertUnwindSafe;

/// The one rank that holds a parameter's values. The others have a placeholder of its shape.
pub struct Home {
    /// That rank.
    pub rank: usize,
    /// Whether it is this one.
    pub is_here: bool,
    /// Whether data comes to the parameter. Otherwise the parameter is gathered for each use.
    pub is_expert: bool,
    /// Its name within the module that was spread over the ranks.
    pub name: String,
    /// The way to the other ranks, whose type this crate does not know.
    pub world: AssertUnwindSafe<Box<dyn Any + Send + Sync>>,
}

impl Home {
    #[cold]
    #[track_caller]
    pub(super) fn refuse_read(&self) -> ! {
        let Self { name, rank, .. } = self;
        let remedy = match self.is_expert {
            true => "Reach an expert through its mixture",
            false => "Call its block as `gathered(&block)` on every rank",
        };
        panic!(
            "the values of `{name}` are on rank {rank} alone. {remedy}, and save the model with \
             `World::save` or `World::save_checkpoint`"
        )
    }

    #[cold]
    #[track_caller]
    pub(super) fn refuse_write(&self) -> ! {
        let Self { name, rank, .. } = self;
        panic!(
            "`{name}` cannot be changed here, because its values are on rank {rank} alone. Step with \
             a `Sharded` optimizer, and make other edits before the model is spread over the ranks"
        )
    }
}

impl fmt::Debug for Home {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "on rank {}", self.rank)
    }
}
