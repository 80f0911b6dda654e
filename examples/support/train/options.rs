//! The command line.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::{Args, Parser, ValueEnum};
use gradwright::io::{CsvOptions, DecimalMark};
use gradwright::multiloss::{AlignedMtl, CaGrad, ImtlG, Mean, Mgda, NashMtl, Sum, UpGrad};
use gradwright::prelude::*;

use crate::placement::Placement;

/// Tables come in all sizes, so by default one gets the epochs that make about this many steps.
const TABLE_STEPS: usize = 2000;
/// Each is a thread with a copy of the model, and all wait for each other in every step.
const MAX_WORKERS: usize = 256;
/// Of all workers together. Far more would exhaust the process's threads or memory.
const MAX_THREADS: usize = 1024;
/// Each has two hidden layers, and a line in the report for each of their parameters.
const MAX_EXPERTS: usize = 1024;
/// Also of epochs. The history of more would not fit in memory.
const MAX_STEPS: usize = 1_000_000_000;

/// Trains a small network on the embedded digits, on MNIST-style files, or on a table.
#[derive(Clone, Debug, Parser)]
#[command(name = "train", args_override_self = true, allow_negative_numbers = true)]
pub struct Options {
    /// A CSV file, or a folder of MNIST-style IDX files [default: the embedded 8x8 digits]
    #[arg(long, value_name = "PATH")]
    pub(super) data: Option<PathBuf>,
    /// Where the weights, the checkpoint, the metrics and the charts go
    #[arg(long, value_name = "DIR", default_value = "runs/train")]
    pub(super) out: PathBuf,
    /// What to predict from images
    #[arg(long, value_enum, default_value = "single")]
    pub(super) task: Task,
    /// How the gradients of several losses become one [default: sum]
    #[arg(long, value_enum, value_name = "NAME")]
    pub(super) aggregator: Option<AggregatorName>,
    /// Add a mixture of this many experts after the hidden layer, divided among the workers
    #[arg(long, value_name = "N")]
    pub(super) experts: Option<usize>,

    /// Stop after this many epochs in all [default: 60 for the digits, 3 for a folder, 3 to 100
    /// for a table]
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

    #[command(flatten)]
    pub(super) placement: Placement,
    /// Data-parallel workers on threads; under mpirun, its number of processes counts instead
    #[arg(long, value_name = "N", default_value = "1", value_parser = at_least_one)]
    pub(super) workers: NonZeroUsize,
    /// Divide the optimizer's state among the workers, and for one task the gradients too
    #[arg(long)]
    pub(super) shard: bool,
    /// Divide the parameters among the workers too, and gather each layer's only while it runs
    #[arg(long)]
    pub(super) shard_parameters: bool,
    /// Keep the optimizer's state and each layer's input in host memory, and not on the --device
    #[arg(long)]
    pub(super) offload: bool,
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

    #[command(flatten, next_help_heading = "Tables")]
    pub(super) table: TableFlags,
}

#[derive(Clone, Debug, Default, PartialEq, Args)]
pub(super) struct TableFlags {
    /// A column to predict; give it several times for several tasks
    #[arg(long = "label", value_name = "COLUMN")]
    pub labels: Vec<String>,
    /// A column that is no feature, such as an id; give it once for each
    #[arg(long = "ignore", value_name = "COLUMN")]
    pub ignored: Vec<String>,
    /// A column that is a feature, although it looks like an id that gives a label away
    #[arg(long = "keep", value_name = "COLUMN")]
    pub kept: Vec<String>,
    /// The character between cells, or `tab` [default: found from the file]
    #[arg(long, value_name = "CHARACTER", value_parser = separator)]
    separator: Option<char>,
    /// The decimal mark, `point` or `comma` [default: found from the file]
    #[arg(long, value_name = "MARK", value_parser = decimal_mark)]
    decimal: Option<DecimalMark>,
    /// The line with the columns' names, or 0 to number them from 1 [default: found from the file]
    #[arg(long, value_name = "LINE")]
    header: Option<usize>,
    /// The text's encoding, such as `shift_jis` [default: UTF-8, or what a byte-order mark says]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// Make every spelling of a label its own class, even `a` beside `A`, or `NA`
    #[arg(long)]
    verbatim: bool,
}

impl TableFlags {
    pub fn csv_options(&self) -> CsvOptions {
        let mut options = CsvOptions::default();
        options.separator = self.separator;
        options.decimal = self.decimal;
        options.header = self.header;
        options.encoding = self.encoding.clone();
        options.verbatim = self.verbatim;
        options
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum Task {
    /// The label of one image
    Single,
    /// Both labels of two overlaid images, with a shared trunk and two heads
    Pair,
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
    /// Refuses numbers that no machine could serve.
    pub(super) fn check_sizes(&self) -> Result<(), String> {
        let workers = self.workers.get();
        let limits = [
            ("--workers", Some(workers), MAX_WORKERS),
            ("--threads", self.threads.map(NonZeroUsize::get), MAX_THREADS / workers),
            ("--experts", self.experts, MAX_EXPERTS),
            ("--steps", self.steps, MAX_STEPS),
            ("--epochs", self.epochs, MAX_STEPS),
        ];
        match limits.into_iter().find(|&(_, value, most)| value > Some(most)) {
            Some((flag, _, most)) => Err(format!("{flag} is too large; give at most {most}")),
            None => Ok(()),
        }
    }

    /// Refuses flags that would have no effect.
    pub(super) fn check(&self) -> Result<(), &'static str> {
        let is_table = self.table_file().is_some();
        if !is_table && self.table != TableFlags::default() {
            Err("--label and the other flags for tables need --data FILE.csv")
        } else if is_table && self.task == Task::Pair {
            Err("--task pair is for images; for several tasks on a table, repeat --label")
        } else if self.aggregator.is_some() && self.tasks() == 1 {
            Err("--aggregator combines several losses, so it needs --task pair or several --label")
        } else if self.experts.is_some_and(|experts| experts < 2) {
            Err("--experts needs at least 2, for the gate to choose from")
        } else if self.experts.is_some() && self.tasks() > 1 {
            Err(
                "--experts is for one task, since an aggregator needs every gradient on every worker",
            )
        } else if self.offload && self.placement.device == Device::Cpu {
            Err("--offload moves tensors off a device, so it needs --device")
        } else {
            Ok(())
        }
    }

    /// Whether each worker keeps only its part of the optimizer's state.
    pub(super) fn shards_state(&self) -> bool {
        self.shard || self.divides_model()
    }

    /// Whether the workers need each other in every pass, and so all run as many as the busiest.
    pub(super) fn divides_model(&self) -> bool {
        self.shard_parameters || self.experts.is_some()
    }

    /// `--data`, if it is meant as a table.
    pub(super) fn table_file(&self) -> Option<&Path> {
        let has_labels = !self.table.labels.is_empty();
        self.data.as_deref().filter(|path| path.is_file() || has_labels && !path.is_dir())
    }

    /// The number of labels that a sample has.
    pub(super) fn tasks(&self) -> usize {
        match self.task {
            Task::Single => self.table.labels.len().max(1),
            Task::Pair => 2,
        }
    }

    pub(super) fn total_steps(&self, per_epoch: usize) -> usize {
        let default_epochs = match self.data {
            None => 60,
            Some(_) if self.table.labels.is_empty() => 3,
            Some(_) => (TABLE_STEPS / per_epoch).clamp(3, 100),
        };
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

fn separator(text: &str) -> Result<char, &'static str> {
    match text {
        "tab" | "\\t" => Ok('\t'),
        _ => text.parse().map_err(|_| "it must be one character, or `tab`"),
    }
}

fn decimal_mark(text: &str) -> Result<DecimalMark, &'static str> {
    match text {
        "point" | "." => Ok(DecimalMark::Point),
        "comma" | "," => Ok(DecimalMark::Comma),
        _ => Err("it must be `point` or `comma`"),
    }
}

fn learning_rate(text: &str) -> Result<f64, &'static str> {
    let valid = text.parse().ok().filter(|lr: &f64| *lr >= 0.0 && lr.is_finite());
    valid.ok_or("it must be a finite number, 0 or more")
}
