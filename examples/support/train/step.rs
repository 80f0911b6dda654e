//! One training step. It is the same code for one worker and for many.

use gradwright::parallel::Distributed;
use gradwright::prelude::*;

use super::Network;
use super::options::Options;
use super::samples::{Batch, Samples};
use super::updater::Updater;
use crate::data::Failure;

/// They count as one layer in the metrics and the chart.
const EXPERTS: &str = "mixture.experts";

/// One worker's replica of the model, and what updates it.
pub(super) struct Trainer<'a> {
    pub net: Network,
    pub optimizer: Updater,
    gradients: Gradients,
    world: &'a World,
    options: &'a Options,
}

enum Gradients {
    OneTask(Distributed<Grads>),
    Several { jacobian: Distributed<Jacobian>, aggregator: Box<dyn Aggregator>, combined: Grads },
}

/// What a step saw. It is the same on every worker.
pub(super) struct Observation {
    /// Each task's mean loss over the whole batch.
    pub losses: Vec<f64>,
    /// The norm of each layer's gradient, in the order of [`layers`].
    pub norms: Vec<f64>,
    /// For several tasks, the lowest cosine between two of their gradients on the shared layers.
    pub cosine: Option<f64>,
}

/// Each task's mean loss over one piece of a batch, not yet read.
struct PieceLosses {
    means: Vec<Tensor>,
    samples: usize,
}

impl<'a> Trainer<'a> {
    /// Joins `world`. The optimizer may already have taken steps.
    pub fn new(
        world: &'a World,
        options: &'a Options,
        mut net: Network,
        optimizer: Updater,
    ) -> Result<Self, Failure> {
        let tasks = options.tasks();
        let gradients = match (tasks, &optimizer) {
            (1, Updater::Whole(_)) => Gradients::OneTask(Grads::new(&net).across(world, &mut net)?),
            (1, Updater::Divided(optimizer)) => {
                Gradients::OneTask(Grads::new(&net).across(world, &mut net)?.sharded(optimizer))
            }
            // An aggregator needs all of a Jacobian, so only plain gradients are sharded.
            _ => {
                let jacobian = Jacobian::new(&net, tasks).across(world, &mut net)?;
                let mut aggregator = options.new_aggregator();
                aggregator.set_step(optimizer.steps());
                Gradients::Several { jacobian, aggregator, combined: Grads::new(&net) }
            }
        };
        Ok(Self { net, optimizer, gradients, world, options })
    }

    /// Computes the gradient of the whole batch at `indices`, of which this worker runs its share.
    pub fn backward(
        &mut self,
        samples: &Samples,
        indices: &Tensor,
    ) -> Result<Observation, Failure> {
        let share = self.world.share(indices.numel());
        let most = match self.options.divides_model() {
            true => indices.numel().div_ceil(self.world.size()),
            false => share.len(),
        };
        let count = self.options.accumulate.get().min(most);
        let boundary = |piece: usize| share.start + share.len() * piece / count;
        let pieces = (0..count).map(|piece| {
            let rows = indices.narrow(0, boundary(piece), boundary(piece + 1) - boundary(piece));
            samples.get(&rows).to(self.options.placement.device)
        });

        let (losses, cosine) = match &mut self.gradients {
            Gradients::OneTask(grads) => {
                (accumulate(&self.net, grads, pieces, |grads, n| grads.batch(n))?, None)
            }
            Gradients::Several { jacobian, aggregator, combined } => {
                let tasks = self.options.tasks();
                let open_batch = |rows: &mut Jacobian, n| rows.batch(&vec![n; tasks]);
                let losses = accumulate(&self.net, jacobian, pieces, open_batch)?;
                let seen = jacobian.aggregate(aggregator, combined).map_err(|e| diverged(&e))?;
                let pairs = (0..tasks).flat_map(|b| (0..b).map(move |a| (a, b)));
                (losses, pairs.map(|(a, b)| seen.gramian.cosine(a, b)).reduce(f64::min))
            }
        };
        self.observe(&losses, indices.numel(), cosine)
    }

    /// Steps on the gradient, which clears it.
    pub fn update(&mut self) {
        let grads: &mut Grads = match &mut self.gradients {
            Gradients::OneTask(grads) => grads,
            Gradients::Several { combined, .. } => combined,
        };
        self.optimizer.step(&mut self.net, grads);
    }

    /// Which parameters the batch at `indices` reaches, with the norms of the present gradient.
    pub fn report(&self, samples: &Samples, indices: &Tensor) -> Result<Report, Failure> {
        // Any sample takes the same path, unless a gate chooses.
        let rows = self.options.experts.map_or(0..1, |_| self.world.share(indices.numel()));
        let example = samples.get(&indices.narrow(0, rows.start, rows.len()));
        let mut whole = Grads::new(&self.net);
        for (name, param) in self.net.named_params() {
            let own = self.own_gradient(param).cloned();
            if sum_over(self.world, vec![own.is_some().into()])? != [0.0] {
                let own = own.unwrap_or_else(|| Tensor::zeros(param.shape()).to(param.device()));
                whole.set(&name, self.world.all_reduce(&own, ReduceOp::Sum)?);
            }
        }
        let pass = pass(&self.net, &example.to(self.options.placement.device));
        Ok(Report::new(&self.net, &pass).with_norms(&whole))
    }

    /// A gradient, on exactly one worker: its owner if gradients are sharded, or else the first.
    fn own_gradient(&self, param: &Param) -> Option<&Tensor> {
        match &self.gradients {
            Gradients::OneTask(grads) if self.options.shards_state() => grads.of(param),
            _ if !self.world.is_root() => None,
            Gradients::OneTask(grads) => grads.of(param),
            Gradients::Several { combined, .. } => combined.of(param),
        }
    }

    /// Reads all that is logged of a step at once, since each read waits for a device.
    fn observe(
        &self,
        pieces: &[PieceLosses],
        samples: usize,
        cosine: Option<f64>,
    ) -> Result<Observation, Failure> {
        let (tasks, layers) = (self.options.tasks(), layers(&self.net));
        // Each term has its place among the totals, and its factor.
        let (mut terms, mut places) = (Vec::new(), Vec::new());
        for PieceLosses { means, samples } in pieces.iter().filter(|piece| piece.samples > 0) {
            terms.extend_from_slice(&means[..tasks]);
            places.extend((0..tasks).map(|task| (task, *samples as f64)));
        }
        for (layer, (_, params)) in layers.iter().enumerate() {
            for grad in params.iter().filter_map(|param| self.own_gradient(param)) {
                terms.push((grad * grad).sum(..));
                places.push((tasks + layer, 1.0));
            }
        }
        let terms = if terms.is_empty() { Vec::new() } else { stack(&terms, 0).to_vec::<f64>() };
        let mut totals = vec![0.0; tasks + layers.len()];
        for (term, (place, factor)) in terms.into_iter().zip(places) {
            totals[place] += term * factor;
        }
        let totals = sum_over(self.world, totals)?;
        if !totals.iter().all(|total| total.is_finite()) {
            return Err(diverged(&"a loss or a gradient is not finite"));
        }
        let losses = totals[..tasks].iter().map(|sum| sum / samples as f64).collect();
        let norms = totals[tasks..].iter().map(|squares| squares.sqrt()).collect();
        Ok(Observation { losses, norms, cosine })
    }
}

/// Runs each piece and reduces over the workers, once. Returns this worker's losses.
fn accumulate<S: Across>(
    net: &Network,
    sink: &mut Distributed<S>,
    pieces: impl Iterator<Item = Batch>,
    open_batch: impl Fn(&mut S, usize),
) -> Result<Vec<PieceLosses>, Failure> {
    let (mut pieces, mut losses) = (pieces.peekable(), Vec::new());
    while let Some(piece) = pieces.next() {
        open_batch(sink, piece.len());
        let pass = pass(net, &piece);
        let means = pass.losses().iter().map(Tensor::detach).collect();
        losses.push(PieceLosses { means, samples: piece.len() });
        if pieces.peek().is_none() {
            // The last backward pass sends each gradient as soon as it is complete.
            let mut syncing = sink.syncing();
            pass.backward(&mut syncing);
            syncing.finish()?;
            return Ok(losses);
        }
        pass.backward(sink);
    }
    // A short batch can leave a worker with no samples. It still takes part, and weighs nothing.
    sink.reduce()?;
    Ok(losses)
}

fn pass(net: &Network, Batch { inputs, labels }: &Batch) -> gradwright::Pass {
    forward!(net.losses(inputs, labels))
}

pub(super) fn diverged(cause: &dyn std::fmt::Display) -> Failure {
    format!("training diverged: {cause}; try a lower --lr").into()
}

/// The parameters of each layer, by its name.
pub(super) fn layers(net: &Network) -> Vec<(String, Vec<&Param>)> {
    let mut layers: Vec<(String, Vec<&Param>)> = Vec::new();
    for (name, param) in net.named_params() {
        let layer = name.rsplit_once('.').map_or(&*name, |(layer, _)| layer);
        let layer = if layer.starts_with(EXPERTS) { EXPERTS } else { layer };
        match layers.last_mut() {
            Some((last, params)) if last == layer => params.push(param),
            _ => layers.push((layer.to_owned(), vec![param])),
        }
    }
    layers
}

/// Adds up each number over the workers.
pub(super) fn sum_over(world: &World, numbers: Vec<f64>) -> Result<Vec<f64>, Failure> {
    let count = numbers.len();
    Ok(world.all_reduce(&Tensor::from_vec(numbers, [count]), ReduceOp::Sum)?.to_vec())
}
