//! Fine-tunes a language model, whole or with LoRA:
//! `cargo run --release -p gradwright-models --example finetune -- --help`. Start with `step.rs`.

mod options;
mod run;
mod saving;
mod step;

use std::io::{Write, stdout};
use std::path::Path;
use std::process::ExitCode;

use gradwright::parallel::{self, Launch};
use gradwright_examples::data::Failure;
use gradwright_examples::placement::main_with;
use gradwright_examples::train::Print;
use gradwright_models::{Cut, Dataset, LanguageModel, Pretrained};
pub use options::Options;
use run::Run;

fn main() -> ExitCode {
    // A closed pipe is no reason to lose a run.
    main_with(|options| finetune(options, &|text| drop(writeln!(stdout(), "{text}"))))
}

/// What all workers share.
struct Task<'a> {
    options: &'a Options,
    files: Pretrained,
    train: Dataset,
    held_out: Option<Dataset>,
}

/// Does all that the command line asks. Only the first worker prints and saves.
pub fn finetune(options: &Options, print: Print<'_>) -> Result<(), Failure> {
    options.check()?;
    options.placement.device.open()?;
    let files = Pretrained::open(&options.model)?.dtype(options.frozen_dtype);
    let files = options.dropout.into_iter().fold(files, Pretrained::dropout);
    let max_tokens = options.max_tokens.unwrap_or(usize::MAX).min(LanguageModel::limits(&files)?.1);
    let read = |path: &Path| -> Result<Dataset, Failure> {
        let data = Dataset::read(path, &files, max_tokens)?;
        let tokens: usize = data.examples().map(|(ids, _)| ids.len()).sum();
        print(&format!("{}: {} examples, {tokens} tokens", path.display(), data.len()));
        if let Cut { lines: lines @ 1.., tokens, emptied, .. } = data.cut() {
            print(&format!(
                "cut {lines} lines to {max_tokens} tokens, which lost {tokens} tokens; {emptied} \
                 of them had nothing left to learn from, and are left out"
            ));
        }
        Ok(data)
    };
    let (train, held_out) = (read(&options.data)?, options.eval.as_deref().map(read).transpose()?);
    let task = Task { options, files, train, held_out };

    gradwright::seed(options.seed);
    let mut launch = Launch::new(options.workers);
    if let Some(threads) = options.threads {
        launch = launch.threads(threads);
    }
    let outcome = launch.run(|world| {
        let print = if world.is_root() { print } else { &|_: &str| {} };
        options.placement.on_rank(world)?.run(|| Run::start(world, &task, print)?.finish())
    });
    match outcome {
        Ok(_) => Ok(()),
        // The workers of one process see the same files, so which of them failed says nothing.
        Err(parallel::Error::Failed { message, .. }) => Err(message.into()),
        Err(error) => Err(error.into()),
    }
}
