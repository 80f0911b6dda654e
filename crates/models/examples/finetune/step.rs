//! One training step. It is the same code for one worker and for many.

use gradwright::optim::{Norm, grad_norm};
use gradwright::parallel::Distributed;
use gradwright::prelude::*;
use gradwright::privacy::DpSgd;
use gradwright_examples::data::Failure;
use gradwright_examples::train::Updater;
use gradwright_models::{Batch, Dataset, LanguageModel};

use super::Task;

/// One worker's replica of the model, and what updates it.
pub(super) struct Trainer<'a> {
    pub model: LanguageModel,
    pub optimizer: Updater,
    pub source: Source,
    grads: Distributed<Grads>,
    world: &'a World,
    task: &'a Task<'a>,
}

/// Where a step's examples come from.
pub(super) enum Source {
    Shuffled(Batches),
    Private(Box<DpSgd>),
}

/// What a step saw. It is the same on every worker.
pub(super) struct Observation {
    /// The mean over the tokens that count. A private batch can be empty.
    pub loss: Option<f64>,
    /// Of that loss, before clipping.
    pub grad_norm: Option<f64>,
    pub tokens: usize,
}

impl<'a> Trainer<'a> {
    /// Joins `world`. The optimizer may already have taken steps.
    pub fn new(
        world: &'a World,
        task: &'a Task<'a>,
        mut model: LanguageModel,
        optimizer: Updater,
        source: Source,
    ) -> Result<Self, Failure> {
        let mut grads = Grads::new(&model).across(world, &mut model)?;
        if let Source::Private(_) = source {
            grads = grads.summed();
        }
        if let Updater::Divided(optimizer) = &optimizer {
            grads = grads.sharded(optimizer);
        }
        Ok(Self { model, optimizer, source, grads, world, task })
    }

    /// A private step measures the gradient's norm only if asked, since that takes another pass.
    pub fn step(&mut self, wants_norm: bool) -> Result<Observation, Failure> {
        let Self { model, grads, world, task, .. } = self;
        let (pieces, sums, mut norm);
        match &mut self.source {
            Source::Shuffled(batches) => {
                let all = batches.next().ok_or("the data position is out of range")?.to_vec();
                let most = task.options.accumulate.min(all.len().div_ceil(world.size()));
                pieces = in_step(task, in_pieces(task, &all[world.share(all.len())]), most);
                sums = backward(model, &pieces, grads)?;
                norm = Some(clip_grad_norm(grads, task.options.clip));
            }
            Source::Private(dp) => {
                let own: Vec<_> = dp.next_batch_across(world).iter().map(|&at| at as i64).collect();
                (pieces, norm) = (in_pieces(task, &own), None);
                if wants_norm {
                    let mut plain = Grads::new(model).across(world, model)?;
                    backward(model, &pieces, &mut plain)?;
                    norm = Some(grad_norm(&plain, Norm::L2));
                    plain.clear();
                }
                sums = pieces.iter().map(|piece| clipped(model, piece, grads, dp)).collect();
                dp.privatize_across(model, grads)?;
            }
        }
        let (loss, tokens) = mean_loss(world, &sums, &pieces)?;
        if !loss.into_iter().chain(norm).all(f64::is_finite) {
            return Err(
                "training diverged: a loss or a gradient is not finite; try a lower --lr".into()
            );
        }
        self.optimizer.step(model, grads);
        Ok(Observation { loss, grad_norm: loss.and(norm), tokens })
    }

    /// The mean loss over the tokens of `data` that count, of which each worker reads its share.
    pub fn evaluate(&self, data: &Dataset) -> Result<f64, Failure> {
        let options = self.task.options;
        let at_a_time = options.batch.div_ceil(self.world.size() * options.accumulate);
        let own: Vec<_> = self.world.share(data.len()).map(|at| at as i64).collect();
        let pieces = own.chunks(at_a_time).map(|rows| data.batch(rows)).collect();
        let pieces =
            in_step(self.task, pieces, data.len().div_ceil(self.world.size()).div_ceil(at_a_time));
        let sum = |piece: &Batch| self.model.loss(&piece.tokens, &piece.targets) * piece.counted;
        let sums: Vec<_> = pieces.iter().map(sum).collect();
        let loss = mean_loss(self.world, &sums, &pieces)?.0.filter(|loss| loss.is_finite());
        Ok(loss.ok_or("the held-out loss is not finite; try a lower --lr")?)
    }
}

/// Each piece is padded only to its own longest example.
fn in_pieces(task: &Task<'_>, own: &[i64]) -> Vec<Batch> {
    let count = task.options.accumulate.min(own.len());
    let boundary = |piece: usize| own.len() * piece / count;
    (0..count).map(|piece| task.train.batch(&own[boundary(piece)..boundary(piece + 1)])).collect()
}

/// With sharded parameters every worker runs the `most` passes, so one that has fewer pieces adds some
/// that count for nothing.
fn in_step(task: &Task<'_>, mut pieces: Vec<Batch>, most: usize) -> Vec<Batch> {
    while task.options.shard_parameters && pieces.len() < most {
        let mut filler = task.train.batch(&[0]);
        (filler.counted, filler.unpadded) = (0, 0);
        pieces.push(filler);
    }
    pieces
}

/// Runs each piece and reduces over the workers. Returns each piece's loss, summed over its tokens.
fn backward(
    model: &LanguageModel,
    pieces: &[Batch],
    grads: &mut Distributed<Grads>,
) -> Result<Vec<Tensor>, Failure> {
    let mut sums = Vec::new();
    for Batch { tokens, targets, counted, .. } in pieces {
        let pass = forward!(model.loss(tokens, targets));
        sums.push(pass.losses()[0].detach() * *counted);
        grads.batch(*counted);
        pass.backward(grads);
    }
    // A worker with no examples takes part too, and weighs nothing.
    grads.reduce()?;
    Ok(sums)
}

/// Adds the clipped gradient of each example's mean loss. Returns the loss as `backward` does.
fn clipped(model: &LanguageModel, piece: &Batch, grads: &mut Grads, dp: &DpSgd) -> Tensor {
    let (tokens, targets) = (piece.tokens.as_samples(), piece.targets.as_samples());
    let pass = forward!(model.sample_losses(&tokens, &targets));
    let means = pass.losses()[0].unmarked();
    pass.backward(&mut grads.clipped(dp.max_norm()));
    let counts = piece.targets.ne(gradwright_models::IGNORED).sum(1).to_dtype(means.dtype());
    (means * counts).sum(..)
}

/// The mean loss and the number of tokens, over all workers.
fn mean_loss(
    world: &World,
    sums: &[Tensor],
    pieces: &[Batch],
) -> Result<(Option<f64>, usize), Failure> {
    let sum = if sums.is_empty() { 0.0 } else { stack(sums, 0).to_vec::<f64>().iter().sum() };
    let count = |of: fn(&Batch) -> usize| pieces.iter().map(of).sum::<usize>() as f64;
    let own = vec![sum, count(|piece| piece.counted), count(|piece| piece.unpadded)];
    let all = sum_over(world, own)?;
    Ok(((all[1] > 0.0).then(|| all[0] / all[1]), all[2] as usize))
}

/// Adds up each number over the workers.
pub(super) fn sum_over(world: &World, numbers: Vec<f64>) -> Result<Vec<f64>, Failure> {
    let count = numbers.len();
    let own = with_device(Device::Cpu, || Tensor::from_vec(numbers, [count]));
    Ok(world.all_reduce(&own, ReduceOp::Sum)?.to_vec())
}
