//! What a sweep asks of a sink.

use std::sync::Arc;

use gradwright_tensor::Tensor;
use rustc_hash::FxHashSet;

use super::edge::{OpInfo, Source};
use super::factored::Factored;
use super::outline::{Function, Site};
use crate::model::index::ParamIndex;
use crate::recording::exposure::Exposure;
use crate::recording::means::LazyMeans;

/// What happens to one loss's gradient.
#[derive(Clone, Debug)]
pub struct Route {
    /// Its factor. At 0 the loss is not differentiated at all.
    pub weight: f64,
    /// The ids of the parameters that it is confined to.
    pub only: Option<Arc<FxHashSet<u64>>>,
}

impl Route {
    /// Whether the loss may give this parameter a gradient.
    pub fn allows(&self, id: u64) -> bool {
        self.weight != 0.0 && self.only.as_ref().is_none_or(|only| only.contains(&id))
    }
}

/// What a sink's lanes stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaneKind {
    /// Only the sum matters, so losses with the same route share a lane.
    Summed,
    /// Lane `k` is loss `k`.
    PerLoss,
    /// Lane `b` is sample `b`.
    PerSample,
}

/// What a sink is told before a sweep.
#[derive(Clone, Copy, Debug)]
pub struct PassInfo<'a> {
    /// The number of losses or, for [`LaneKind::PerSample`], of samples.
    pub lanes: usize,
    /// The slots that the forward read. Each will be ready once; the others never are.
    pub read: &'a [usize],
    /// The means that each loss is made of, or for a sum of losses, that sum. `None` for one that is
    /// not differentiated.
    pub(crate) means: &'a [Option<LazyMeans>],
    pub(crate) exposure: Exposure,
}

/// A step of a sweep, for sinks that observe.
pub enum Event<'a> {
    /// The pullback of a call starts.
    Enter(&'static Site),
    /// It has ended.
    Leave,
    /// The call is of this graph function, whose `Self` type has this name.
    Function(&'static Function, &'static str),
    /// An op with these arguments is next.
    Op(&'a OpInfo, &'a [Source]),
    /// That op's rule gave a gradient.
    Gradient(&'a Factored),
}

/// The hidden side of [`Sink`](crate::Sink). A slot is a parameter's number in [`Collect::index`].
pub trait Collect {
    /// The parameters that this sink takes.
    fn index(&self) -> &ParamIndex;

    /// What its lanes stand for.
    fn lanes(&self) -> LaneKind;

    /// A sweep starts.
    #[track_caller]
    fn begin(&mut self, _pass: &PassInfo<'_>) {}

    /// Whether a gradient is worth computing.
    fn wants(&self, _slot: usize, _lane: usize) -> bool {
        true
    }

    /// Takes one contribution.
    fn add(&mut self, slot: usize, lane: usize, grad: Factored);

    /// Takes a contribution for every sample, from factors that hold the samples along `axis`.
    fn add_samples(&mut self, _slot: usize, _grad: Factored, _axis: usize) {
        unreachable!("only per-sample sinks are given samples");
    }

    /// What has been added up for a parameter so far, if this sink keeps such a thing.
    fn accumulated(&mut self, _slot: usize, _lane: usize) -> Option<&mut Tensor> {
        None
    }

    /// The last use of a parameter has been swept, whether or not any gave a gradient.
    fn ready(&mut self, _slot: usize) {}

    /// A block whose parameters were gathered from their ranks has been swept. These are their ids.
    fn end_block(&mut self, _ids: &[u64]) {}

    /// The gradient of an activation marked with `tap`, which the sink may replace.
    fn tap(&mut self, _name: &str, _lane: usize, _grad: &mut Tensor) {}

    /// Whether to call [`observe`](Self::observe).
    fn observes(&self) -> bool {
        false
    }

    /// Follows the sweep.
    fn observe(&mut self, _event: Event<'_>) {}

    /// The sweep has ended.
    #[track_caller]
    fn end(&mut self) {}
}
