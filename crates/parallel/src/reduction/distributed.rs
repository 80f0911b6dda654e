//! Gradients of which every rank computes a part.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, PoisonError};

use gradwright_autodiff::__internal::{Basis, Collect, Factored, LaneKind, ParamIndex, PassInfo};
use gradwright_autodiff::{Grads, Sink, Tensor};
use gradwright_optim::Optimizer;

use super::ahead::Ahead;
use super::bucket::BucketHook;
use super::meeting::Meetings;
use super::plan::{Plan, Settings, buckets};
use super::{Across, Bucket, Reduced, Syncing};
use crate::error::Result;
use crate::{Sharded, World};

/// 4 MiB of `f32`: enough to hide a network's latency, and small enough to leave early.
const DEFAULT_BUCKET_SIZE: usize = 1 << 20;

type ReducedHook = Box<dyn FnMut(&str, &Tensor) -> Tensor + Send>;

/// [`Grads`] or a [`Jacobian`](gradwright_autodiff::Jacobian), joined to the other ranks by
/// [`across`](Across::across). It is a sink, and dereferences to the gradients that it wraps.
///
/// Passes stay local until [`reduce`](Self::reduce) or [`syncing`](Self::syncing). Every rank must
/// choose the same options.
pub struct Distributed<S> {
    pub(super) local: S,
    pub(super) world: World,
    pub(super) settings: Settings,
    pub(super) plans: Vec<Arc<Plan>>,
    pub(super) bucket_hook: Option<BucketHook>,
    pub(super) reduced_hooks: Vec<ReducedHook>,
    /// Whether no pass has run since the last reduction.
    pub(super) settled: bool,
    pub(super) meetings: Meetings,
    /// Set if the gradients are sharded, and some parameters are on one rank alone.
    pub(super) ahead: Option<Ahead>,
    /// The name of a parameter of an expert on one rank, if there is any.
    expert: Option<String>,
}

impl<S: Across> Distributed<S> {
    pub(super) fn new(mut local: S, world: &World, meetings: Meetings) -> Self {
        for row in 0..local.row_count() {
            let grads = local.grads_of(row);
            let holds_gradients = grads.iter().next().is_some();
            grads.ranks_mut().join(holds_gradients);
        }
        let settings = Settings {
            bucket_size: DEFAULT_BUCKET_SIZE,
            summed: false,
            hooked: false,
            owners: None,
        };
        let index = local.index();
        let is_expert = |&slot: &usize| index.life(slot).home().is_some_and(|home| home.is_expert);
        Self {
            expert: index.slots().find(is_expert).map(|slot| index.name(slot).to_owned()),
            ahead: None,
            plans: buckets(local.index(), local.row_count(), &settings),
            world: world.clone(),
            bucket_hook: None,
            reduced_hooks: Vec::new(),
            settled: false,
            meetings,
            local,
            settings,
        }
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        self.plans = buckets(self.local.index(), self.local.row_count(), &self.settings);
        self
    }

    /// Closes a bucket once it holds this many values. The default is 2²⁰.
    #[must_use]
    pub fn bucket_size(self, values: usize) -> Self {
        self.with(|settings| settings.bucket_size = values)
    }

    /// Makes a reduction give the sum instead of the mean: over the ranks or, after `batch`, over
    /// all their samples.
    #[must_use]
    pub fn summed(self) -> Self {
        self.with(|settings| settings.summed = true)
    }

    /// Replaces the reduction of each bucket. `hook` must return the sum over the ranks of
    /// [`Bucket::values`], or something near it, with the same bits on every rank.
    ///
    /// Under MPI it runs on the communication thread, while the backward pass goes on. See
    /// [`bf16_compressed`](crate::bf16_compressed).
    #[must_use]
    pub fn on_bucket(
        mut self,
        hook: impl FnMut(&Bucket<'_>) -> Result<Tensor> + Send + 'static,
    ) -> Self {
        self.bucket_hook = Some(Arc::new(Mutex::new(hook)));
        self.with(|settings| settings.hooked = true)
    }

    /// Replaces each reduced gradient by `hook(name, gradient)`, bucket by bucket, on each rank
    /// that receives it. Hooks run in the order in which they were added, and must give the same
    /// result on every rank.
    #[must_use]
    pub fn on_reduced(
        mut self,
        hook: impl FnMut(&str, &Tensor) -> Tensor + Send + 'static,
    ) -> Self {
        self.reduced_hooks.push(Box::new(hook));
        self
    }

    /// Replaces the local gradients by their mean over all ranks, weighted by the counts given to
    /// `batch`. Without those, a rank weighs what its loss is a mean over, or 1 if that is no mean.
    /// It also averages the model's buffers, and checks that the replicas are still equal.
    ///
    /// A rank that lacks a gradient gives zeros; one that is absent everywhere stays absent. A rank
    /// with no data calls this all the same, and weighs nothing.
    #[track_caller]
    pub fn reduce(&mut self) -> Result<Reduced> {
        self.syncing().finish()
    }

    /// A sink for the last backward pass before a step, which sends each bucket as soon as its
    /// gradients are complete. It communicates exactly as [`reduce`](Self::reduce) does, so some
    /// ranks may use one and some the other.
    #[track_caller]
    pub fn syncing(&mut self) -> Syncing<'_, S> {
        self.expect_no_shard("reduce");
        (0..self.local.row_count()).for_each(|row| self.local.grads_of(row).expect_whole("reduce"));
        if !self.local.grads_of(0).ranks().is_unreduced() {
            self.expect_no_sum("reduce");
        }
        Syncing::new(self)
    }

    /// The world that these gradients are joined to.
    pub fn world(&self) -> &World {
        &self.world
    }

    #[doc(hidden)]
    pub fn is_summed(&self) -> bool {
        self.settings.summed
    }

    #[doc(hidden)]
    pub fn is_sharded(&self) -> bool {
        self.settings.owners.is_some()
    }

    #[doc(hidden)]
    pub fn is_hooked(&self) -> bool {
        self.settings.hooked || !self.reduced_hooks.is_empty()
    }

    /// Allows one step on the local gradients, as local SGD takes. The replicas then differ.
    #[track_caller]
    pub fn keep_local(&mut self) {
        self.expect_local("keep_local");
        self.meetings.replica.allow_difference();
        self.settle();
    }

    /// Ends a round of local passes.
    pub(super) fn settle(&mut self) {
        for row in 0..self.local.row_count() {
            let grads = self.local.grads_of(row);
            grads.ranks_mut().agree();
            grads.basis().settle();
        }
    }

    /// What decides this rank's factor in the reduction of a row. A plain sum has no weights.
    pub(super) fn basis(&mut self, row: usize) -> Basis {
        let mut basis = self.local.grads_of(row).basis().clone();
        if self.settings.summed {
            basis.settle();
        }
        basis
    }

    #[track_caller]
    fn expect_local(&self, op: &str) {
        assert!(
            self.ahead.is_none(),
            "{op}: with sharded parameters or experts, gradients leave during the backward pass, so \
             a rank has none of its own. Call `reduce()`, or edit each pass's gradient with a hook"
        );
    }

    /// Starts a pass for the parameters that one rank holds.
    #[track_caller]
    fn begin_ahead(&mut self) {
        let basis = self.ahead.is_some().then(|| self.basis(0));
        if let Some((ahead, basis)) = self.ahead.as_mut().zip(basis) {
            or_panic(ahead.begin(self.local.grads_of(0), &basis));
        }
    }

    #[track_caller]
    fn expect_way_home(&self) {
        if let (Some(name), None) = (&self.expert, &self.ahead) {
            panic!(
                "backward: `{name}` is in an expert on one rank, so the sink must be `Grads` with \
                 `.sharded(&optimizer)`. For a `Jacobian`, keep all experts on every rank with \
                 `Mixture::new`"
            );
        }
        assert!(
            self.ahead.is_none() || !self.settings.hooked,
            "backward: the gradients of sharded parameters and of experts travel in no bucket, so \
             `on_bucket` would miss them. Use a hook on the parameters, or `on_reduced`"
        );
    }

    #[track_caller]
    fn expect_no_sum(&mut self, op: &str) {
        assert!(
            !(self.settled && self.settings.summed && self.holds_gradients()),
            "{op}: the gradients already hold a sum over the ranks, which the next reduction \
             would count once for each rank. Step or clear first"
        );
    }

    fn holds_gradients(&mut self) -> bool {
        (0..self.local.row_count()).any(|row| self.local.grads_of(row).iter().next().is_some())
    }

    #[track_caller]
    fn expect_no_shard(&mut self, op: &str) {
        assert!(
            !self.local.grads_of(0).ranks().is_shard(),
            "{op}: the gradients have already been reduced to their owners. Step or clear first"
        );
    }
}

impl Distributed<Grads> {
    /// This rank's own gradients, to clip them on purpose before the reduction:
    /// `clip_grad_norm(grads.local(), 1.0)`. The result then depends on how the batch was split.
    #[track_caller]
    pub fn local(&mut self) -> &mut Grads {
        self.expect_local("local");
        self.local.ranks_mut().mean_locally();
        &mut self.local
    }

    /// Reduces each gradient only to the rank whose `optimizer` steps it, and frees it on the others
    /// as soon as its bucket has left (ZeRO stage 2).
    ///
    /// After a reduction a rank sees only its own gradients. Norms and clipping still cover all of
    /// them, so every rank must call those. Panics unless `optimizer` is for the same model.
    ///
    /// If the model has sharded parameters or experts on several ranks, their gradients reach their
    /// owners during each backward pass, which every rank must then run.
    #[must_use]
    #[track_caller]
    pub fn sharded<O: Optimizer>(mut self, optimizer: &Sharded<O>) -> Self {
        let (index, mut owners) = (self.local.index(), Vec::new());
        for slot in index.slots() {
            owners.push(optimizer.owner_of("sharded", index.name(slot), index.life(slot)));
        }
        self.ahead = self.ahead.take().or_else(|| Ahead::new(&self.world, index));
        self.with(|settings| settings.owners = Some(owners))
    }
}

impl<S: Across> Sink for Distributed<S> {}

impl<S: Across> Collect for Distributed<S> {
    fn index(&self) -> &ParamIndex {
        self.local.index()
    }

    fn lanes(&self) -> LaneKind {
        self.local.lanes()
    }

    fn begin(&mut self, pass: &PassInfo<'_>) {
        self.expect_no_shard("backward");
        self.expect_no_sum("backward");
        self.expect_way_home();
        self.settled = false;
        self.local.begin(pass);
        self.begin_ahead();
        if Arc::strong_count(&self.world.backward().awaited) > 1 {
            let rows = 0..self.local.row_count();
            let weight =
                |row| (self.local.grads_of(row).open_weight().unwrap_or(1.0), self.basis(row));
            let weights = rows.map(weight).collect();
            *self.world.backward().weights.lock().unwrap_or_else(PoisonError::into_inner) = weights;
        }
    }

    fn wants(&self, slot: usize, lane: usize) -> bool {
        let of_expert = self.ahead.as_ref().and_then(|ahead| ahead.wants(slot));
        of_expert.unwrap_or_else(|| self.local.wants(slot, lane))
    }

    fn add(&mut self, slot: usize, lane: usize, grad: Factored) {
        match self.ahead.as_mut().filter(|ahead| ahead.takes(slot)) {
            Some(ahead) => {
                self.local.grads_of(0).note_sent_ahead(slot);
                ahead.add(slot, grad);
            }
            None => self.local.add(slot, lane, grad),
        }
    }

    fn accumulated(&mut self, slot: usize, lane: usize) -> Option<&mut Tensor> {
        assert!(
            !self.ahead.as_ref().is_some_and(|ahead| ahead.takes(slot)),
            "hook on `{}`: its accumulated gradient is on the rank that holds it. Hook each pass's \
             gradient, or use `on_reduced`",
            self.index().name(slot)
        );
        self.local.accumulated(slot, lane)
    }

    fn ready(&mut self, slot: usize) {
        self.local.ready(slot);
    }

    fn end_block(&mut self, ids: &[u64]) {
        if let Some(ahead) = &mut self.ahead {
            let index = self.local.index();
            or_panic(ahead.send(index, ids.iter().filter_map(|&id| index.slot_of(id))));
        }
    }

    fn end(&mut self) {
        // A hook may have held a gradient back, or plain code may have gathered the block.
        if let Some(ahead) = &mut self.ahead {
            or_panic(ahead.send(self.local.index(), self.local.index().slots()));
        }
        self.local.end();
        self.world.backward().weights.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}

#[track_caller]
fn or_panic(result: Result<()>) {
    if let Err(error) = result {
        panic!("backward: {error}");
    }
}

impl<S> Deref for Distributed<S> {
    type Target = S;
    fn deref(&self) -> &S {
        &self.local
    }
}

impl<S> DerefMut for Distributed<S> {
    fn deref_mut(&mut self) -> &mut S {
        &mut self.local
    }
}

impl<S: fmt::Debug> fmt::Debug for Distributed<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Distributed");
        out.field("world", &self.world).field("local", &self.local).finish_non_exhaustive()
    }
}
