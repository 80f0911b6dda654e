//! The sink of ordinary training: one summed gradient for each parameter.

use std::fmt;
use std::sync::Arc;

use gradwright_tensor::Tensor;
use gradwright_tensor::internal::scale_in_place;

use super::held::Held;
use super::{Collect, LaneKind, PassInfo, Sink, as_gradient};
use crate::model::index::ParamIndex;
use crate::runtime::factored::Factored;
use crate::{Param, Params};

/// The gradients of a model's parameters. Absent is not zero: optimizers skip an absent gradient.
///
/// Passes add up. After [`batch`](Self::batch) they are averaged by sample count instead. An
/// optimizer's step clears what it uses, so there is no zeroing to forget.
#[derive(Clone, Debug)]
pub struct Grads {
    index: ParamIndex,
    entries: Vec<Entry>,
    /// Whether other ranks hold a part of every gradient.
    requires_reduction: bool,
    /// Whether something local has been added since the ranks last agreed.
    unreduced: bool,
    /// Whether a step has taken gradients since the last `batch`.
    stepped: bool,
    /// Set while these are one rank's share of the gradients.
    shard: Option<Shard>,
}

/// Sums a number over the ranks that hold the shares.
pub type ShardSum = Arc<dyn Fn(f64) -> f64 + Send + Sync>;

#[derive(Clone)]
struct Shard(ShardSum);

impl fmt::Debug for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Shard")
    }
}

/// One parameter's gradient. Each has its own count, because a step may clear only some.
#[derive(Clone, Debug)]
struct Entry {
    grad: Option<Held>,
    /// The samples that `grad` is the mean over, once `batch` has been called.
    count: Option<usize>,
    /// The factor for the passes of the open micro-batch.
    weight: f64,
    /// The samples in the open micro-batch.
    batch_size: Option<usize>,
    /// Whether `count` includes micro-batches that gave no gradient here and served another step.
    count_is_stale: bool,
    /// The largest norm that a sample in `grad` was clipped to. `None` once anything else is in it.
    clip_bound: Option<f64>,
}

impl Default for Entry {
    fn default() -> Self {
        Self {
            grad: None,
            count: None,
            weight: 1.0,
            batch_size: None,
            count_is_stale: false,
            clip_bound: Some(0.0),
        }
    }
}

impl Grads {
    /// No gradients yet, for one model or a tuple of them, such as `&(&generator, &critic)`.
    #[track_caller]
    pub fn new(model: &(impl Params + ?Sized)) -> Self {
        let index = ParamIndex::new(model);
        let entries = vec![Entry::default(); index.slots().len()];
        Self {
            index,
            entries,
            requires_reduction: false,
            unreduced: false,
            stepped: false,
            shard: None,
        }
    }

    /// The gradient of the parameter with this name. Panics, naming the nearest, if there is none.
    #[track_caller]
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.slot(self.index.slot_named(name))
    }

    /// The gradient of a parameter.
    #[track_caller]
    pub fn of(&self, param: &Param) -> Option<&Tensor> {
        self.slot(self.slot_of("Grads::of", param))
    }

    /// The gradients that are present, in declaration order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.index.slots().filter_map(|slot| Some((self.index.name(slot), self.slot(slot)?)))
    }

    /// Replaces one gradient.
    #[track_caller]
    pub fn set(&mut self, name: &str, grad: Tensor) {
        self.set_unclipped(self.index.slot_named(name), grad);
    }

    /// Replaces each gradient that is present in `part` of the model by `edit(name, gradient)`.
    #[track_caller]
    pub fn update(
        &mut self,
        part: &(impl Params + ?Sized),
        mut edit: impl FnMut(&str, &Tensor) -> Tensor,
    ) {
        for slot in self.index.slots_of("Grads::update", part) {
            if let Some(grad) = self.slot(slot) {
                let edited = edit(self.index.name(slot), grad);
                self.set_unclipped(slot, edited);
            }
        }
    }

    /// Removes and returns a parameter's gradient, and forgets its sample count.
    #[track_caller]
    pub fn take(&mut self, param: &Param) -> Option<Tensor> {
        let slot = self.slot_of("Grads::take", param);
        assert!(
            !self.unreduced,
            "step: the gradients have not been reduced over the ranks, so the replicas would \
             drift apart. Call `reduce()` first, or `keep_local()` if that is meant"
        );
        assert!(
            self.shard.is_none(),
            "step: these gradients are one rank's shard. Step with the `Sharded` optimizer"
        );
        self.stepped = true;
        std::mem::take(&mut self.entries[slot]).grad.map(Held::into_tensor)
    }

    /// Drops every gradient and sample count, without a step.
    pub fn clear(&mut self) {
        self.entries.fill(Entry::default());
        self.unreduced = false;
        self.shard = None;
    }

    /// Opens a micro-batch whose loss is a mean over `count` samples or tokens.
    ///
    /// The passes until the next call all belong to it. The gradients are always the mean over the
    /// samples so far, so unequal micro-batches give exactly the gradient of the whole batch. With
    /// a count of 0 the passes add nothing. Call it at any time before `backward`, so the count may
    /// come from the forward pass.
    #[track_caller]
    pub fn batch(&mut self, count: usize) {
        if let Some(slot) = self.entries.iter().position(|e| e.grad.is_some() && e.count.is_none())
        {
            panic!(
                "Grads::batch: `{}` already holds a gradient with no sample count. Call `batch` \
                 before the first backward of a window",
                self.index.name(slot)
            );
        }
        self.note_local_change();
        let stepped = std::mem::take(&mut self.stepped);
        for entry in &mut self.entries {
            let before = entry.count.unwrap_or(0);
            entry.count_is_stale |= stepped && before > 0 && entry.grad.is_none();
            let total = before + count;
            if let Some(grad) = entry.grad.as_mut().filter(|_| count > 0) {
                scale_in_place(grad.tensor_mut(), before as f64 / total as f64);
            }
            entry.count = Some(total);
            entry.batch_size = Some(count);
            entry.weight = count as f64 / total.max(1) as f64;
        }
    }

    /// Turns a sum into a mean, when the passes so far summed their losses over `count` samples or
    /// tokens in all. With a count of 0 the gradients become absent.
    #[track_caller]
    pub fn divide(&mut self, count: usize) {
        assert!(
            self.entries.iter().all(|entry| entry.count.is_none()),
            "Grads::divide: the gradients are already a mean, after `batch` or `divide`"
        );
        for entry in &mut self.entries {
            entry.grad.take_if(|_| count == 0);
            if let Some(grad) = &mut entry.grad {
                scale_in_place(grad.tensor_mut(), 1.0 / count as f64);
            }
            entry.count = Some(count);
        }
    }

    /// Adds a sum of gradients that were each clipped to `max_norm`.
    pub(super) fn add_clipped(&mut self, slot: usize, grad: Factored, max_norm: f64) {
        let bound = self.entries[slot].clip_bound;
        self.add(slot, 0, grad);
        self.entries[slot].clip_bound = bound.map(|bound| bound.max(max_norm));
    }

    /// Adds a gradient, but does not multiply it out yet if it is the first and that may pay.
    pub(super) fn add_deferring(&mut self, slot: usize, grad: Factored) {
        let entry = self.entry_to_add_to(slot);
        entry.grad = Some(match entry.grad.take() {
            None => Held::deferring(grad, entry.weight),
            earlier => Held::sum(earlier, grad, entry.weight),
        });
    }

    pub(super) fn held(&self, slot: usize) -> Option<&Held> {
        self.entries[slot].grad.as_ref()
    }

    fn entry_to_add_to(&mut self, slot: usize) -> &mut Entry {
        let entry = &mut self.entries[slot];
        assert!(
            !entry.count_is_stale,
            "backward: `{}` would be averaged over micro-batches that served the step of another \
             part of the model. Give each part that steps on its own a `Grads` of its own",
            self.index.name(slot)
        );
        entry.clip_bound = None;
        entry
    }

    pub(super) fn note_local_change(&mut self) {
        self.unreduced |= self.requires_reduction;
    }

    #[track_caller]
    fn slot_of(&self, op: &str, param: &Param) -> usize {
        let Some(slot) = self.index.slot_of(param.id()) else {
            panic!(
                "{op}: this parameter of shape {:?} is not in the model that the gradients were \
                 made for. A cloned model has parameters of its own",
                param.shape()
            );
        };
        slot
    }
}

/// Access by slot, for the other gradwright crates.
#[doc(hidden)]
impl Grads {
    pub fn slot(&self, slot: usize) -> Option<&Tensor> {
        self.held(slot).map(Held::tensor)
    }

    pub fn slot_mut(&mut self, slot: usize) -> Option<&mut Tensor> {
        self.entries[slot].grad.as_mut().map(Held::tensor_mut)
    }

    #[track_caller]
    pub fn set_slot(&mut self, slot: usize, grad: Option<Tensor>) {
        if let Some(grad) = &grad {
            let (name, needed, given) =
                (self.index.name(slot), self.index.shape(slot), grad.shape());
            assert!(
                given == needed,
                "the gradient of `{name}` needs shape {needed:?}, not {given:?}"
            );
            assert!(grad.dtype().is_float(), "the gradient of `{name}` cannot be {}", grad.dtype());
        }
        self.entries[slot].grad = grad.map(as_gradient).map(Held::Whole);
    }

    /// Like `set_slot`, for values that no clipping has bounded.
    #[track_caller]
    pub fn set_unclipped(&mut self, slot: usize, grad: Tensor) {
        self.set_slot(slot, Some(grad));
        self.entries[slot].clip_bound = None;
    }

    /// The samples that a gradient is the mean over, or `None` if it is a plain sum.
    pub fn count(&self, slot: usize) -> Option<usize> {
        self.entries[slot].count
    }

    /// Makes each backward and each `batch` mark the gradients as unreduced.
    pub fn require_reduction(&mut self, required: bool) {
        self.requires_reduction = required;
    }

    /// The count given to the open `batch`.
    pub fn batch_size(&self, slot: usize) -> Option<usize> {
        self.entries[slot].batch_size
    }

    /// The largest norm that samples were clipped to, or `None` if anything unclipped is in here.
    pub fn clip_bound(&self) -> Option<f64> {
        self.entries.iter().try_fold(0.0, |bound, entry| Some(entry.clip_bound?.max(bound)))
    }

    /// Marks the gradients as one rank's shard, or no longer so. Returns the mark before.
    pub fn set_shard(&mut self, sum: Option<ShardSum>) -> Option<ShardSum> {
        std::mem::replace(&mut self.shard, sum.map(Shard)).map(|shard| shard.0)
    }

    /// `local` summed over all shards. With shards, every rank must call this.
    pub fn sum_over_shards(&self, local: f64) -> f64 {
        self.shard.as_ref().map_or(local, |shard| shard.0(local))
    }

    pub fn requires_reduction(&self) -> bool {
        self.requires_reduction
    }

    pub fn is_unreduced(&self) -> bool {
        self.unreduced
    }

    pub fn set_unreduced(&mut self, unreduced: bool) {
        self.unreduced = unreduced;
    }

    pub fn set_count(&mut self, slot: usize, count: Option<usize>) {
        self.entries[slot].count = count;
    }
}

impl Sink for Grads {}

impl Collect for Grads {
    fn index(&self) -> &ParamIndex {
        &self.index
    }

    fn lanes(&self) -> LaneKind {
        LaneKind::Summed
    }

    fn begin(&mut self, pass: &PassInfo<'_>) {
        let mut read = pass.read.iter().map(|&slot| &self.entries[slot]);
        assert!(
            !read.any(|entry| entry.grad.is_some()
                && entry.count.is_some()
                && entry.batch_size.is_none()),
            "backward: the gradients are already a mean, after `divide`. Step first, or open the \
             next micro-batch with `batch`"
        );
        self.note_local_change();
    }

    fn accumulated(&mut self, slot: usize, _: usize) -> Option<&mut Tensor> {
        self.slot_mut(slot)
    }

    fn wants(&self, slot: usize, _: usize) -> bool {
        self.entries[slot].weight != 0.0
    }

    fn add(&mut self, slot: usize, _: usize, grad: Factored) {
        let entry = self.entry_to_add_to(slot);
        entry.grad = Some(Held::sum(entry.grad.take(), grad, entry.weight));
    }
}
