//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use gradwright::multiloss::{AlignedMtl, CaGrad, ImtlG, Mean, Mgda, NashMtl, Sum, UpGrad};
use gradwright::prelude::*;

/// Trains a small convolutional network on the embedded digits, or on MNIST-style files.
#[derive(Clone, Debug, Parser)]
#[command(name = "train", args_override_self = true, allow_negative_numbers = true)]
pub struct Options {
    /// A folder of MNIST-style IDX files, gzipped or not [default: the embedded 8x8 digits]
    #[arg(long, value_name = "DIR")]
    pub(super) data: Option<PathBuf>,
    /// Where the weights, the checkpoint and the charts go
    #[arg(long, value_name = "DIR", default_value = "runs/train")]
    pub(super) out: PathBuf,
    /// What to predict
    #[arg(long, value_enum, default_value = "single")]
    pub(super) task: Task,
    /// How the gradients of a pair's two losses become one [default: sum]
    #[arg(long, value_enum, value_name = "NAME")]
    pub(super) aggregator: Option<AggregatorName>,

    /// Stop after this many epochs in all [default: 60 for the digits, 3 with --data]
    #[arg(long, value_name = "N")]
    epochs: Option<usize>,
    /// Stop after this many steps in all; with --epochs, at whichever comes first
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// The samples in each step, over all workers and pieces
    #[arg(long, value_name = "N", default_value = "64", value_parser = at_least_one)]
    pub(super) batch: NonZeroUsize,
    /// Split each worker's share of a batch into this many pieces
    #[arg(long, value_name = "N", default_value = "1", value_parser = at_least_one)]
    pub(super) accumulate: NonZeroUsize,
    /// The update rule
    #[arg(long, value_enum, value_name = "NAME", default_value = "adamw")]
    pub(super) optimizer: OptimizerName,
    /// The learning rate [default: 0.02 for sgd, 0.01 for lamb, else 0.001]
    #[arg(long, value_parser = learning_rate)]
    pub(super) lr: Option<f64>,
    /// Decides the initial weights and the order of the samples
    #[arg(long, value_name = "N", default_value = "0")]
    pub(super) seed: u64,

    /// Data-parallel workers on threads; under mpirun, its number of processes counts instead
    #[arg(long, value_name = "N", default_value = "1", value_parser = at_least_one)]
    pub(super) workers: NonZeroUsize,
    /// Divide the optimizer's state among the workers, and for one task the gradients too
    #[arg(long)]
    pub(super) shard: bool,
    /// The threads of each worker [default: the cores, shared equally]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    pub(super) threads: Option<NonZeroUsize>,

    /// Save every N steps, and not only at the end
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    pub(super) save_every: Option<NonZeroUsize>,
    /// Continue from the checkpoint in --out, if there is one
    #[arg(long)]
    pub(super) resume: bool,
    /// End with one line of JSON: test loss, test accuracy for each task, steps and seconds
    #[arg(long)]
    pub(super) json: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum Task {
    /// The label of one image
    Single,
    /// Both labels of two overlaid images, with a shared trunk and two heads
    Pair,
}

impl Task {
    /// The number of labels that a sample has.
    pub fn count(self) -> usize {
        match self {
            Self::Single => 1,
            Self::Pair => 2,
        }
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(super) enum OptimizerName {
    Sgd,
    Adam,
    Adamw,
    Rmsprop,
    Lamb,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(super) enum AggregatorName {
    Sum,
    Mean,
    Pcgrad,
    Mgda,
    Upgrad,
    Cagrad,
    #[value(aliases = ["imtl_g", "imtlg"])]
    ImtlG,
    #[value(alias = "aligned_mtl")]
    AlignedMtl,
    #[value(alias = "nash_mtl")]
    NashMtl,
}

impl Options {
    pub(super) fn total_steps(&self, per_epoch: usize) -> usize {
        let default_epochs = if self.data.is_some() { 3 } else { 60 };
        let by_epochs = self.epochs.map(|epochs| epochs.saturating_mul(per_epoch));
        by_epochs.into_iter().chain(self.steps).min().unwrap_or(default_epochs * per_epoch)
    }

    pub(super) fn new_optimizer(&self) -> Box<dyn Optimizer> {
        let lr = |default| self.lr.unwrap_or(default);
        match self.optimizer {
            OptimizerName::Sgd => Box::new(Sgd::new(lr(0.02)).momentum(0.9)),
            OptimizerName::Adam => Box::new(Adam::new(lr(1e-3))),
            OptimizerName::Adamw => Box::new(AdamW::new(lr(1e-3))),
            OptimizerName::Rmsprop => Box::new(RmsProp::new(lr(1e-3))),
            OptimizerName::Lamb => Box::new(Lamb::new(lr(1e-2))),
        }
    }

    fn aggregator_name(&self) -> AggregatorName {
        self.aggregator.unwrap_or(AggregatorName::Sum)
    }

    pub(super) fn new_aggregator(&self) -> Box<dyn Aggregator> {
        match self.aggregator_name() {
            AggregatorName::Sum => Box::new(Sum::new()),
            AggregatorName::Mean => Box::new(Mean::new()),
            AggregatorName::Pcgrad => Box::new(PcGrad::new().seed(self.seed)),
            AggregatorName::Mgda => Box::new(Mgda::new()),
            AggregatorName::Upgrad => Box::new(UpGrad::new()),
            AggregatorName::Cagrad => Box::new(CaGrad::new(0.5)),
            AggregatorName::ImtlG => Box::new(ImtlG::new()),
            AggregatorName::AlignedMtl => Box::new(AlignedMtl::new()),
            AggregatorName::NashMtl => Box::new(NashMtl::new()),
        }
    }

    /// The flags that a resumed run must share with the saved one, and their values.
    pub(super) fn binding_flags(&self) -> [(&'static str, String); 5] {
        [
            ("--task", spelling(self.task)),
            ("--aggregator", spelling(self.aggregator_name())),
            ("--optimizer", spelling(self.optimizer)),
            ("--batch", self.batch.to_string()),
            ("--seed", self.seed.to_string()),
        ]
    }
}

fn spelling(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().to_owned()
}

fn at_least_one(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "it must be a whole number, at least 1")
}

fn learning_rate(text: &str) -> Result<f64, &'static str> {
    let valid = text.parse().ok().filter(|lr: &f64| *lr >= 0.0 && lr.is_finite());
    valid.ok_or("it must be a finite number, 0 or more")
}
