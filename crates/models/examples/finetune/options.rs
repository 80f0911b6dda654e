//! The command line.

use std::path::PathBuf;

use clap::Parser;
use gradwright::prelude::*;
use gradwright_examples::flags::{not_negative, positive, precision, probability, whole};
use gradwright_examples::placement::Placement;

/// Of steps, epochs, examples and tokens.
const MOST: usize = 1_000_000_000;
/// Of all workers together.
const MAX_THREADS: usize = 1024;

/// Fine-tunes a language model, and writes a folder that peft or transformers loads.
#[derive(Clone, Debug, Parser)]
#[command(name = "finetune", args_override_self = true, allow_negative_numbers = true)]
pub struct Options {
    /// A name on the Hugging Face hub, or a folder
    #[arg(long, value_name = "NAME")]
    pub(super) model: String,
    /// JSON Lines, with `text`, `messages` or `input_ids` in each line
    #[arg(long, value_name = "FILE")]
    pub(super) data: PathBuf,
    /// Held-out data of the same form, whose loss is measured before and after
    #[arg(long, value_name = "FILE")]
    pub(super) eval: Option<PathBuf>,
    /// Cut each example to this many tokens [default: the model's positions]
    #[arg(long, value_name = "N", value_parser = whole(2..=MOST))]
    pub(super) max_tokens: Option<usize>,
    /// Where the adapter or the model, the checkpoint and the metrics go
    #[arg(long, value_name = "DIR", default_value = "runs/finetune")]
    pub(super) out: PathBuf,
    /// Save every N steps, and not only at the end
    #[arg(long, value_name = "N", value_parser = whole(1..=MOST))]
    pub(super) save_every: Option<usize>,
    /// Continue from the checkpoint in --out, if there is one
    #[arg(long)]
    pub(super) resume: bool,
    /// End with one line of JSON: the first loss and gradient norm, the last loss, and the speed
    #[arg(long)]
    pub(super) json: bool,

    /// Stop after this many epochs in all [default: 1, without --steps]
    #[arg(long, value_name = "N", value_parser = whole(0..=MOST), help_heading = "Steps")]
    epochs: Option<usize>,
    /// Stop after this many steps in all; with --epochs, at whichever comes first
    #[arg(long, value_name = "N", value_parser = whole(0..=MOST), help_heading = "Steps")]
    steps: Option<usize>,
    /// The examples in each step, over all workers and pieces
    #[arg(long, value_name = "N", default_value = "8", value_parser = whole(1..=MOST), help_heading = "Steps")]
    pub(super) batch: usize,
    /// Adam's learning rate [default: 0.0002, or 0.00002 with --lora 0]
    #[arg(long, value_parser = not_negative, help_heading = "Steps")]
    pub(super) lr: Option<f64>,
    /// The largest norm of a step's gradient or, with --epsilon, of an example's
    #[arg(long, value_name = "NORM", default_value = "1", value_parser = positive, help_heading = "Steps")]
    pub(super) clip: f64,
    /// Every probability of dropout in the model [default: those of its config.json]
    #[arg(long, value_name = "P", value_parser = probability, help_heading = "Steps")]
    pub(super) dropout: Option<f64>,
    /// Decides the adapters' first values, the order of the examples and what is dropped
    #[arg(long, value_name = "N", default_value = "0", help_heading = "Steps")]
    pub(super) seed: u64,

    /// The adapters' rank, or 0 to train the whole model
    #[arg(long, value_name = "RANK", default_value = "8", value_parser = whole(0..=4096), help_heading = "LoRA")]
    pub(super) lora: usize,
    /// An adapter's output is multiplied by this over the rank [default: twice the rank]
    #[arg(long, value_name = "X", value_parser = positive, help_heading = "LoRA")]
    lora_alpha: Option<f64>,
    /// The probability of dropping an adapter's input [default: 0]
    #[arg(long, value_name = "P", value_parser = probability, help_heading = "LoRA")]
    lora_dropout: Option<f64>,
    /// The ends of the adapted layers' names, such as `q_proj,v_proj` [default: all linear layers]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = "LoRA")]
    lora_targets: Vec<String>,
    /// Also write the model with the adapters merged in, to `merged` in --out
    #[arg(long, help_heading = "LoRA")]
    pub(super) merge: bool,

    /// Train with DP-SGD, with the noise that keeps the whole run within this epsilon
    #[arg(long, value_name = "E", value_parser = positive, help_heading = "Privacy")]
    pub(super) epsilon: Option<f64>,
    /// The delta that goes with --epsilon
    #[arg(long, value_name = "D", default_value = "1e-5", value_parser = positive, requires = "epsilon", help_heading = "Privacy")]
    pub(super) delta: f64,

    #[command(flatten, next_help_heading = "Speed and memory")]
    pub(super) placement: Placement,
    /// Split each worker's share of a batch into this many pieces
    #[arg(long, value_name = "N", default_value = "1", value_parser = whole(1..=MOST))]
    pub(super) accumulate: usize,
    /// Keep only each layer's input, and run the layer again for its backward
    #[arg(long)]
    pub(super) recompute: bool,
    /// Leave each weight of the layers, its gradient and its state to one worker; implies --recompute
    #[arg(long, conflicts_with = "epsilon")]
    pub(super) shard_parameters: bool,
    /// How the frozen weights are stored, `f32` or `bf16`
    #[arg(long, value_name = "DTYPE", default_value = "f32", value_parser = precision)]
    pub(super) frozen_dtype: DType,
    /// Data-parallel workers on threads; under mpirun, its number of processes counts instead
    #[arg(long, value_name = "N", default_value = "1", value_parser = whole(1..=256))]
    pub(super) workers: usize,
    /// The threads of each worker [default: the cores, shared equally]
    #[arg(long, value_name = "N", value_parser = whole(1..=MAX_THREADS))]
    pub(super) threads: Option<usize>,
}

impl Options {
    /// Refuses flags that would have no effect, or do harm.
    pub(super) fn check(&self) -> Result<(), String> {
        let for_adapters = [
            ("--lora-alpha", self.lora_alpha.is_some()),
            ("--lora-dropout", self.lora_dropout.is_some()),
            ("--lora-targets", !self.lora_targets.is_empty()),
            ("--merge", self.merge),
            ("--frozen-dtype", self.frozen_dtype != DType::F32),
        ];
        if let Some((flag, _)) = for_adapters.iter().find(|(_, given)| *given && self.lora == 0) {
            return Err(format!("{flag} is for adapters, and --lora 0 has none"));
        }
        if self.threads > Some(MAX_THREADS / self.workers) {
            return Err(format!(
                "--threads is too large; give at most {}",
                MAX_THREADS / self.workers
            ));
        }
        match (std::fs::canonicalize(&self.model), self.out.canonicalize()) {
            (Ok(model), Ok(out)) if model == out || model == out.join(super::saving::MERGED) => {
                Err("--out holds the model that --model reads; give another --out".into())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn total_steps(&self, per_epoch: usize) -> usize {
        let by_epochs = self.epochs.map(|epochs| epochs.saturating_mul(per_epoch));
        by_epochs.into_iter().chain(self.steps).min().unwrap_or(per_epoch)
    }

    pub(super) fn rate(&self) -> f64 {
        self.lr.unwrap_or(if self.lora > 0 { 2e-4 } else { 2e-5 })
    }

    fn alpha(&self) -> f64 {
        self.lora_alpha.unwrap_or(2.0 * self.lora as f64)
    }

    pub(super) fn adapters(&self) -> Option<LoraConfig> {
        let config = (self.lora > 0).then(|| LoraConfig::new(self.lora))?.alpha(self.alpha());
        Some(config.dropout(self.lora_dropout.unwrap_or(0.0)).targets(&self.lora_targets))
    }

    /// What a resumed run must share with the saved one: each flag, and how it was given.
    pub(super) fn binding_flags(&self) -> [(&'static str, String); 6] {
        let targets = Some(self.lora_targets.join(",")).filter(|targets| !targets.is_empty());
        [
            ("--lora", Some(self.lora.to_string())),
            ("--lora-alpha", Some(self.alpha().to_string())),
            ("--lora-targets", targets),
            ("--batch", Some(self.batch.to_string())),
            ("--seed", Some(self.seed.to_string())),
            // Its value may grow, to pay for more steps.
            ("--epsilon", self.epsilon.map(|_| "E".into())),
        ]
        .map(|(flag, value)| (flag, value.map_or(format!("no {flag}"), |v| format!("{flag} {v}"))))
    }
}
