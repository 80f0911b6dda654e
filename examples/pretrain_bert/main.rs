//! Pre-trains a small BERT with LAMB, accumulation, sharding and a scaled learning rate.
//!
//! `--workers`, `--micro-batch` and `--shard-parameters` change only the rounding.

pub(crate) mod corpus;
pub(crate) mod model;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use gradwright::optim::BatchScaling;
use gradwright::parallel::Distributed;
use gradwright::prelude::*;
use gradwright_examples::data::Failure;
use gradwright_examples::placement::{Placement, main_with};

use self::corpus::{Batch, LENGTH, WORDS};
use self::model::{Bert, Sizes};

/// The rate that suits a batch of `TUNED_BATCH`.
const TUNED_RATE: f64 = 0.01;
const TUNED_BATCH: usize = 32;
const SIZES: Sizes = Sizes { words: WORDS, positions: LENGTH, dim: 64, layers: 2 };

#[derive(Parser)]
pub(crate) struct Args {
    /// Ranks on threads. Under mpirun, the launcher decides
    #[arg(long, default_value_t = 2)]
    workers: usize,
    /// Sentences in each step, over all ranks. The rate grows with its square root
    #[arg(long, default_value = "128")]
    batch: NonZeroUsize,
    /// The most sentences in one pass
    #[arg(long, default_value = "32")]
    micro_batch: NonZeroUsize,
    /// Optimizer steps
    #[arg(long, default_value = "200")]
    steps: NonZeroUsize,
    /// Divide the blocks' parameters among the ranks, and not only gradients and LAMB's state
    #[arg(long)]
    shard_parameters: bool,
    /// Where to write the weights
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    placement: Placement,
}

/// Leaves the gradient of the whole `batch` with its owners. Returns this rank's part of the loss.
pub(crate) fn backward(
    net: &Bert,
    grads: &mut Distributed<Grads>,
    batch: &Batch,
    micro_batch: usize,
    device: Device,
) -> Result<f64, Failure> {
    let (world, sentences) = (grads.world().clone(), batch.tokens.size(0));
    let (own, mut loss_sum) = (world.share(sentences), 0.0);
    // Every rank runs as many passes as the busiest, if need be on no rows.
    for offset in (0..sentences.div_ceil(world.size())).step_by(micro_batch) {
        let start = own.end.min(own.start + offset);
        let piece = batch.rows(start..own.end.min(start + micro_batch));
        let (tokens, mask) = (piece.tokens.to(device), piece.mask.to(device));
        let labels = piece.labels.reshape([tokens.numel()]);
        grads.batch(piece.asked());
        let outcome = forward!(cross_entropy(&net.logits(&tokens, &mask), &labels)).backward(grads);
        if piece.asked() > 0 {
            loss_sum += outcome.loss() * piece.asked() as f64;
        }
    }
    let asked = grads.reduce()?.count();
    Ok(loss_sum / asked.max(1) as f64)
}

/// Returns the loss of each step.
pub(crate) fn pretrain(world: &World, args: &Args) -> Result<Vec<f64>, Failure> {
    gradwright::seed(0);
    // Drawn on the host, so that every device starts from the same weights.
    let sharded_over = args.shard_parameters.then_some(world);
    let mut net = with_device(Device::Cpu, || Bert::new(SIZES, sharded_over))?;
    net.set_device(args.placement.device);

    let (batch, steps) = (args.batch.get(), args.steps.get());
    let rate = BatchScaling::SquareRoot.scale(TUNED_RATE, TUNED_BATCH, batch);
    let schedule = Schedule::cosine(steps - steps / 10, 0.0).warmup(steps / 10, 0.1);
    let mut lamb = Sharded::new(Lamb::new(rate).schedule(schedule), world, &net);
    let mut grads = Grads::new(&net).across(world, &mut net)?.sharded(&lamb);

    let mut losses = Vec::new();
    for step in 1..=steps {
        let (batch, rate) = (Batch::draw(batch, step as u64), lamb.lr());
        let own =
            backward(&net, &mut grads, &batch, args.micro_batch.get(), args.placement.device)?;
        lamb.step(&mut net, &mut grads);
        let loss = world.all_reduce(&Tensor::scalar(own), ReduceOp::Sum)?.item();
        if world.is_root() && (step == 1 || step % 20 == 0) {
            println!("step {step:>3}  rate {rate:.2e}  loss {loss:.4}");
        }
        losses.push(loss);
    }
    if let Some(path) = &args.out {
        world.save(&net, path)?;
    }
    Ok(losses)
}

fn main() -> ExitCode {
    main_with(|args: &Args| {
        args.placement.device.open()?;
        Launch::new(args.workers)
            .run(|world| args.placement.on_rank(world)?.run(|| pretrain(world, args)))?;
        Ok(())
    })
}
