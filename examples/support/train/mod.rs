//! The `train` example: a small network, from images or a table to weights and charts.

mod evaluate;
mod folder;
mod history;
mod network;
mod options;
mod problem;
mod run;
mod samples;
mod step;
mod table;
mod updater;

use std::time::Instant;

use gradwright::parallel::{self, Launch};
use gradwright::{with_offload, with_precision};

use crate::data::Failure;
pub use folder::{CHECKPOINT, OutFolder};
pub use network::Network;
pub use options::Options;
use problem::Problem;
use run::Run;
pub use updater::Updater;

/// Takes each piece of output, which has no final line break.
pub type Print<'a> = &'a (dyn Fn(&str) + Sync);

/// Does all that the command line asks. Only the first worker prints and saves.
pub fn train(options: &Options, print: Print<'_>) -> Result<(), Failure> {
    options.check_sizes()?;
    options.check()?;
    let started = Instant::now();
    let problem = Problem::load(options)?;
    let mut launch = Launch::new(options.workers.get());
    if let Some(threads) = options.threads {
        launch = launch.threads(threads.get());
    }
    let outcome = launch.run(|world| {
        let mut options = options.clone();
        options.placement = options.placement.on_rank(world)?;
        let options = &options;
        let print = if world.is_root() { print } else { &|_: &str| {} };
        let run = Run::start(world, options, &problem, print)?;
        let finish = || with_offload(options.offload, || run.finish(started));
        with_precision(options.placement.precision, finish)
    });
    match outcome {
        Ok(_) => Ok(()),
        // The workers of one process see the same files, so which of them failed says nothing.
        Err(parallel::Error::Failed { message, .. }) => Err(message.into()),
        Err(error) => Err(error.into()),
    }
}

/// [`train`] with these arguments, such as `["--steps", "20"]`.
pub fn train_with(arguments: &[&str], print: Print<'_>) -> Result<(), Failure> {
    train(&clap::Parser::try_parse_from(["train"].iter().chain(arguments))?, print)
}
