//! What gradients must know of being spread over ranks.

use std::fmt;
use std::sync::Arc;

use super::Grads;

/// Sums a number over the ranks that hold the shards.
pub type ShardSum = Arc<dyn Fn(f64) -> f64 + Send + Sync>;

/// How one rank's gradients stand to those of the others.
#[derive(Clone, Default)]
pub struct Ranks {
    standing: Standing,
    /// Set while each gradient is on its owner alone.
    shard: Option<ShardSum>,
    /// Whether the gradients of parameters that one rank holds have left for it, ahead of the
    /// reduction. Clearing resets it, which tells that rank to drop them.
    pub has_sent_ahead: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Standing {
    /// There are no other ranks.
    #[default]
    Alone,
    /// Nothing local has been added since the ranks last agreed.
    Agreed,
    /// Something has.
    Unreduced,
    /// Something has, and the user has since asked for this rank's own gradients.
    MeantLocally,
}

impl Ranks {
    /// From now on each backward and each `batch` leaves the gradients unreduced.
    pub fn join(&mut self, holds_gradients: bool) {
        self.standing = if holds_gradients { Standing::Unreduced } else { Standing::Agreed };
    }

    /// Whether other ranks compute a part of every gradient.
    pub fn are_joined(&self) -> bool {
        self.standing != Standing::Alone
    }

    /// Whether something local has been added since the ranks last agreed.
    pub fn is_unreduced(&self) -> bool {
        matches!(self.standing, Standing::Unreduced | Standing::MeantLocally)
    }

    /// Notes that the gradients need no further reduction.
    pub fn agree(&mut self) {
        if self.are_joined() {
            self.standing = Standing::Agreed;
        }
    }

    /// Allows clipping before the reduction, until the next pass.
    pub fn mean_locally(&mut self) {
        if self.standing == Standing::Unreduced {
            self.standing = Standing::MeantLocally;
        }
    }

    /// Whether these are one rank's shard of the gradients.
    pub fn is_shard(&self) -> bool {
        self.shard.is_some()
    }

    /// Marks the gradients as one rank's shard, or no longer so. Returns the mark before.
    pub fn set_shard(&mut self, sum: Option<ShardSum>) -> Option<ShardSum> {
        std::mem::replace(&mut self.shard, sum)
    }

    /// `local` summed over all shards. With shards, every rank must call this.
    pub fn sum_over_shards(&self, local: f64) -> f64 {
        self.shard.as_ref().map_or(local, |sum| sum(local))
    }

    pub(super) fn clear(&mut self) {
        self.agree();
        (self.shard, self.has_sent_ahead) = (None, false);
    }

    pub(super) fn note_local_change(&mut self) {
        if self.are_joined() {
            self.standing = Standing::Unreduced;
        }
    }

    pub(super) fn refusal_to_step(&self) -> Option<&'static str> {
        if self.is_unreduced() {
            return Some(
                "the gradients have not been reduced over the ranks, so the replicas would drift \
                 apart. Call `reduce()` first, or `keep_local()` if that is meant",
            );
        }
        self.is_shard()
            .then_some("these gradients are one rank's shard. Step with the `Sharded` optimizer")
    }
}

impl fmt::Debug for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Ranks");
        out.field("standing", &self.standing).field("is_shard", &self.is_shard()).finish()
    }
}

#[doc(hidden)]
impl Grads {
    pub fn ranks(&self) -> &Ranks {
        &self.ranks
    }

    pub fn ranks_mut(&mut self) -> &mut Ranks {
        &mut self.ranks
    }

    /// Does all that adding a gradient does, for one that is sent ahead to its rank instead.
    pub fn note_sent_ahead(&mut self, slot: usize) {
        self.entry_to_add_to(slot);
    }

    /// Panics if one of these slots lacks what has been sent ahead.
    #[track_caller]
    pub(super) fn expect_at_hand(&self, op: &str, slots: impl IntoIterator<Item = usize>) {
        if !self.ranks.has_sent_ahead {
            return;
        }
        if let Some(slot) = slots.into_iter().find(|&slot| self.index.life(slot).home().is_some()) {
            panic!(
                "{op}: `{}` is on one rank alone, and its gradient left for that rank during the \
                 backward pass. Call `reduce()` first, or edit each pass's gradient with a hook",
                self.index.name(slot)
            );
        }
    }

    /// Panics if an edit that is not linear would be made to each rank's part on its own.
    #[track_caller]
    pub fn expect_reduced(&self, op: &str) {
        self.expect_whole(op);
        assert!(
            self.ranks.standing != Standing::Unreduced,
            "{op}: these are only this rank's gradients, so the result would depend on how the batch \
             was split. Call `reduce()` first, or give `grads.local()` to clip each rank's own"
        );
    }
}
