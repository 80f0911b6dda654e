//! One reduction of all buckets, overlapped with a backward pass if there is one.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use gradwright_autodiff::__internal::{Collect, Factored, LaneKind, ParamIndex, PassInfo};
use gradwright_autodiff::{Sink, Tensor};

use super::bucket::{self, Offer, Summand};
use super::{Across, Distributed, Reduced};
use crate::collectives::on_host;
use crate::error::{Error, Result};
use crate::transport::background::Pending;
use crate::{ReduceOp, World};

/// With sharding, the backward pass waits rather than let more buckets pile up behind a slow network.
const SHARDED_IN_FLIGHT: usize = 4;

/// The sink of one backward pass that reduces as it goes. See [`Distributed::syncing`].
///
/// If it is dropped without [`finish`](Self::finish) the reduction is still completed, and the next
/// collective reports any error.
#[must_use = "give this to `backward`, and then call `finish`"]
pub struct Syncing<'a, S: Across> {
    grads: &'a mut Distributed<S>,
    /// For each slot, whether the pass will still add to it. Empty until the pass begins.
    awaited: Vec<bool>,
    /// Whether this rank has had data since the last reduction.
    active: bool,
    /// How many buckets have been started. The last of them are still `running`.
    started: usize,
    running: VecDeque<Pending<Vec<Summand>>>,
    /// For each row, the least total weight of a slot. A slot that no step clears has more.
    counts: Vec<usize>,
    any_gradient: bool,
    /// The part of all the data that was this rank's.
    share: f64,
    failure: Option<Error>,
    finished: bool,
}

impl<'a, S: Across> Syncing<'a, S> {
    pub(super) fn new(grads: &'a mut Distributed<S>) -> Self {
        Self {
            awaited: Vec::new(),
            active: grads.local.grads_of(0).ranks().is_unreduced(),
            started: 0,
            running: VecDeque::new(),
            counts: vec![usize::MAX; grads.local.row_count()],
            any_gradient: false,
            share: 0.0,
            failure: None,
            finished: false,
            grads,
        }
    }

    /// Sends what has not left yet, and waits until all gradients are reduced.
    pub fn finish(mut self) -> Result<Reduced> {
        self.complete()
    }

    fn complete(&mut self) -> Result<Reduced> {
        self.finished = true;
        if let Some(ahead) = &mut self.grads.ahead {
            ahead.close(self.grads.local.grads_of(0))?;
            self.any_gradient |= ahead.has_weight();
        }
        while self.started < self.grads.plans.len() {
            self.start_bucket();
        }
        while !self.running.is_empty() {
            self.receive_bucket();
        }
        self.failure.take().map_or(Ok(()), Err)?;
        self.grads.meetings.meet(&self.grads.world, self.share)?;
        self.grads.settle();
        self.grads.settled = true;
        if self.grads.is_sharded() && self.any_gradient {
            let world = self.grads.world.clone();
            let ranks = self.grads.local.grads_of(0).ranks_mut();
            ranks.set_shard(Some(Arc::new(move |x| sum_over(&world, x))));
        }
        Ok(Reduced { counts: std::mem::take(&mut self.counts) })
    }

    fn start_ready_buckets(&mut self) {
        // Ranks on different branches finish a bucket at different points of their backward, some
        // before a differentiable collective and some after. So none leaves until those are over.
        let is_awaited = Arc::strong_count(&self.grads.world.backward().awaited) > 1;
        if is_awaited || self.grads.ahead.is_some() {
            return;
        }
        while let Some(plan) = self.grads.plans.get(self.started)
            && !self.awaited[plan.slots.clone()].contains(&true)
        {
            self.start_bucket();
        }
    }

    fn start_bucket(&mut self) {
        let plan = self.grads.plans[self.started].clone();
        let mut summands = Vec::with_capacity(plan.slots.len() * self.counts.len());
        for slot in plan.slots.clone() {
            for row in 0..self.counts.len() {
                let grads = self.grads.local.grads_of(row);
                let grad = grads.slot(slot).cloned();
                grads.set_slot(slot, None);
                let dtype = grad.as_ref().map(Tensor::dtype);
                let home = || grads.index().life(slot).device();
                let device = grad.as_ref().map_or_else(home, Tensor::device);
                // A gradient that no step cleared, or one set by hand, weighs in its own slot only.
                let active = self.active || grad.is_some();
                let offer =
                    Offer { count: grads.count(slot), weight: grads.weight(slot), active, dtype };
                summands.push(Summand { offer, grad, device, weighing: Default::default() });
            }
        }
        let hook = self.grads.bucket_hook.clone();
        let bases: Vec<_> = (0..self.counts.len()).map(|row| self.grads.basis(row)).collect();
        let job = move |world: &World| bucket::reduce(world, &plan, hook, &bases, summands);
        self.running.push_back(self.grads.world.start("the reduction of gradients", job));
        self.started += 1;
        self.receive_finished_buckets();
        if self.grads.is_sharded() && self.running.len() > SHARDED_IN_FLIGHT {
            self.receive_bucket();
        }
    }

    /// Takes back what has arrived, which frees the gradients that other ranks own.
    fn receive_finished_buckets(&mut self) {
        while self.running.front_mut().is_some_and(Pending::is_done) {
            self.receive_bucket();
        }
    }

    fn receive_bucket(&mut self) {
        let plan = self.grads.plans[self.started - self.running.len()].clone();
        let pending = self.running.pop_front().expect("a bucket is running");
        let summands = match pending.wait(&self.grads.world) {
            Ok(summands) => summands,
            Err(error) => {
                // The later buckets will never arrive, and each would take a timeout of its own.
                self.running.clear();
                self.failure = Some(error);
                return;
            }
        };
        let rows = self.counts.len();
        for (at, Summand { offer, grad, weighing, .. }) in summands.into_iter().enumerate() {
            let (slot, row) = (plan.slots.start + at / rows, at % rows);
            self.counts[row] = self.counts[row].min(weighing.total);
            self.any_gradient |= weighing.exists;
            self.share = self.share.max(weighing.share);
            let grads = self.grads.local.grads_of(row);
            let mut grad = grad.filter(|_| weighing.received);
            if let Some(ahead) = &mut self.grads.ahead {
                grad = ahead.complete(slot, grad, weighing.divisor);
            }
            grads.set_slot(slot, grad);
            // Each rank keeps its own count, so the counts still add up to the total, and further
            // micro-batches and reductions give the mean over all of them.
            if plan.summed {
                grads.set_count(slot, None);
            } else if weighing.counted && offer.count.is_none() {
                grads.set_count(slot, Some(0));
            }
            for hook in &mut self.grads.reduced_hooks {
                let name = &plan.members[at / rows].name;
                grads.set_slot(slot, grads.slot(slot).map(|grad| hook(name, grad)));
            }
        }
    }
}

/// The sum of a number over the ranks, for a norm over shards.
fn sum_over(world: &World, x: f64) -> f64 {
    let sum = world.all_reduce(&on_host(vec![x], &[]), ReduceOp::Sum);
    sum.unwrap_or_else(|error| panic!("the norm of sharded gradients: {error}")).item()
}

impl<S: Across> Sink for Syncing<'_, S> {}

impl<S: Across> Collect for Syncing<'_, S> {
    fn index(&self) -> &ParamIndex {
        self.grads.index()
    }

    fn lanes(&self) -> LaneKind {
        self.grads.lanes()
    }

    fn begin(&mut self, pass: &PassInfo<'_>) {
        assert!(
            self.awaited.is_empty(),
            "backward: `syncing` takes only the last pass before a step. Give the earlier ones \
             the gradients themselves"
        );
        self.grads.begin(pass);
        self.active = true;
        self.awaited = vec![false; self.index().slots().len()];
        pass.read.iter().for_each(|&slot| self.awaited[slot] = true);
    }

    fn wants(&self, slot: usize, lane: usize) -> bool {
        self.grads.wants(slot, lane)
    }

    fn add(&mut self, slot: usize, lane: usize, grad: Factored) {
        assert!(self.awaited[slot], "a gradient arrives before its parameter is ready");
        self.grads.add(slot, lane, grad);
    }

    fn accumulated(&mut self, slot: usize, lane: usize) -> Option<&mut Tensor> {
        self.grads.accumulated(slot, lane)
    }

    fn ready(&mut self, slot: usize) {
        self.grads.ready(slot);
        self.awaited[slot] = false;
        self.receive_finished_buckets();
        self.start_ready_buckets();
    }

    fn end_block(&mut self, ids: &[u64]) {
        self.grads.end_block(ids);
    }

    fn end(&mut self) {
        self.grads.end();
    }
}

impl<S: Across> Drop for Syncing<'_, S> {
    fn drop(&mut self) {
        if !self.finished && !std::thread::panicking() {
            // The world remembers an error.
            let _ = self.complete();
        }
    }
}

impl<S: Across> fmt::Debug for Syncing<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Syncing").field("buckets_started", &self.started).finish_non_exhaustive()
    }
}
