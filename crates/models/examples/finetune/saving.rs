//! What a run writes to `--out`, and what it checks before it resumes from there.

use gradwright::nn::merge_lora;
use gradwright::prelude::*;
use gradwright_examples::data::Failure;
use gradwright_examples::train::CHECKPOINT;
use gradwright_models::{Dataset, LanguageModel, Pretrained, adapter};

use super::Task;
use super::step::{Source, Trainer};

pub(super) const MERGED: &str = "merged";
pub(super) const ACCOUNTANT: &str = "accountant";

/// The names that a run may write, beside its checkpoint and its metrics.
pub(super) fn results() -> Vec<&'static str> {
    let whole = ["model.safetensors", "config.json", MERGED];
    [&whole[..], &adapter::FILES, &LanguageModel::COPIED_FILES].concat()
}

/// The figures of a whole run, which outlast a resume.
#[derive(Default)]
pub(super) struct Figures {
    pub first_loss: Option<f64>,
    pub first_grad_norm: Option<f64>,
    pub last_loss: Option<f64>,
    pub first_eval_loss: Option<f64>,
}

impl Figures {
    pub fn named(&mut self) -> [(&'static str, &mut Option<f64>); 4] {
        [
            ("first_loss", &mut self.first_loss),
            ("first_grad_norm", &mut self.first_grad_norm),
            ("last_loss", &mut self.last_loss),
            ("first_eval_loss", &mut self.first_eval_loss),
        ]
    }

    pub fn restore(&mut self, saved: &Checkpoint) {
        for (name, figure) in self.named() {
            *figure = saved.note(name).and_then(|text| text.parse().ok());
        }
    }
}

/// Writes the checkpoint, and then the adapter or the model. Every worker gives what it holds.
pub(super) fn save(
    world: &World,
    task: &Task<'_>,
    trainer: &Trainer<'_>,
    figures: &mut Figures,
) -> Result<(), Failure> {
    let (options, model) = (task.options, &trainer.model);
    let mut checkpoint = trainer
        .optimizer
        .add_to(Checkpoint::trainable(model))
        .with_note("examples", hash(&task.train));
    checkpoint = match &trainer.source {
        Source::Shuffled(batches) => checkpoint.with_position(batches.position()),
        Source::Private(dp) => {
            checkpoint.with_section(ACCOUNTANT, vec![("history".into(), dp.accountant().state())])
        }
    };
    for (flag, given) in options.binding_flags() {
        checkpoint = checkpoint.with_note(flag, given);
    }
    for (name, figure) in figures.named() {
        checkpoint = figure.iter().fold(checkpoint, |all, figure| all.with_note(name, figure));
    }
    let path = options.out.join(CHECKPOINT);
    world.save_checkpoint(&checkpoint, &path)?;
    match options.lora {
        _ if !world.is_root() => {}
        0 if options.shard_parameters => with_device(Device::Cpu, || -> Result<(), Failure> {
            let mut whole = LanguageModel::load(&task.files)?;
            gradwright::io::load(&mut whole, &path)?;
            Ok(whole.save(&task.files, &options.out)?)
        })?,
        0 => model.save(&task.files, &options.out)?,
        _ => adapter::save(model, &options.model, &options.out)?,
    }
    Ok(())
}

/// Merges the saved adapter into a fresh copy of the model in `f32`, which rounds nothing away.
pub(super) fn save_merged(task: &Task<'_>) -> Result<(), Failure> {
    let (base, out) = (Pretrained::open(&task.options.model)?, &task.options.out);
    let mut model = with_device(Device::Cpu, || LanguageModel::load(&base))?;
    adapter::load(&mut model, &Pretrained::open(out)?)?;
    merge_lora(&mut model);
    Ok(model.save(&base, out.join(MERGED))?)
}

pub(super) fn check_same_run(saved: &Checkpoint, task: &Task<'_>) -> Result<(), String> {
    let note = |key| saved.note(key).ok_or("was not written by `finetune`");
    if note("examples")? != hash(&task.train) {
        return Err("was trained on other tokens; give the same --data and --max-tokens".into());
    }
    for (flag, given) in task.options.binding_flags() {
        if note(flag)? != given {
            return Err(format!("was trained with `{}`; give the same", note(flag)?));
        }
    }
    Ok(())
}

/// FNV-1a, over whole numbers.
fn hash(data: &Dataset) -> String {
    let numbers = data.examples().flat_map(|(ids, labels)| ids.iter().chain(labels).chain(&[-1]));
    let add =
        |hash: u64, number: &i64| (hash ^ number.cast_unsigned()).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", numbers.fold(0xcbf2_9ce4_8422_2325, add))
}
