//! The flags `--device` and `--precision`, which the examples share.

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{ArgMatches, Args, Command, FromArgMatches, Parser};
use gradwright::prelude::*;

use crate::data::Failure;
use crate::flags::precision;

/// Where a model runs, and how exactly.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    /// The device, of a program with one worker or after [`on_rank`](Self::on_rank).
    pub device: Device,
    /// The dtype of products.
    pub precision: DType,
    /// Whether `cuda` came with no number.
    is_any_card: bool,
}

#[derive(Args)]
struct PlacementFlags {
    /// Where the model runs: `cpu`, `cuda` (a card for each worker), `cuda:N` or `simulated`
    #[arg(long, value_name = "DEVICE", default_value = "cpu", value_parser = device)]
    device: (Device, bool),
    /// The precision of products, `f32` or `bf16`; the weights stay f32
    #[arg(long, value_name = "DTYPE", default_value = "f32", value_parser = precision)]
    precision: DType,
}

fn device(text: &str) -> Result<(Device, bool), String> {
    Ok((text.parse()?, text == "cuda"))
}

impl Args for Placement {
    fn augment_args(command: Command) -> Command {
        PlacementFlags::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        PlacementFlags::augment_args_for_update(command)
    }
}

impl FromArgMatches for Placement {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let PlacementFlags { device: (device, is_any_card), precision } =
            PlacementFlags::from_arg_matches(matches)?;
        Ok(Self { device, precision, is_any_card })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|placement| *self = placement)
    }
}

impl Placement {
    /// This rank's placement, with its device open. Plain `cuda` gives each rank its own card.
    ///
    /// # Errors
    /// If the device cannot be used.
    pub fn on_rank(self, world: &World) -> Result<Self, Failure> {
        let device = if self.is_any_card { world.own_card()? } else { self.device.open()? };
        Ok(Self { device, ..self })
    }

    /// Runs `program` with this thread's new tensors on the device, and its products in the precision.
    ///
    /// # Errors
    /// Those of `program`, or if the device cannot be used.
    pub fn run<T>(self, program: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
        with_device(self.device.open()?, || with_precision(self.precision, program))
    }
}

/// Runs `program` on the command line. A bad value or a failure ends it with one line.
pub fn main_with<O: Parser>(program: impl FnOnce(&O) -> Result<(), Failure>) -> ExitCode {
    let line = match O::try_parse() {
        Ok(options) => match program(&options) {
            Ok(()) => return ExitCode::SUCCESS,
            Err(error) => format!("error: {error}"),
        },
        // The rest only points to `--help`.
        Err(error) if error.kind() == ErrorKind::ValueValidation => {
            error.to_string().lines().take(1).collect()
        }
        Err(error) => error.exit(),
    };
    eprintln!("{line}");
    ExitCode::FAILURE
}

/// All of `main` for an example that has no other flags.
pub fn main_placed(program: impl FnOnce() -> Result<(), Failure>) -> ExitCode {
    #[derive(Parser)]
    struct Options {
        #[command(flatten)]
        placement: Placement,
    }
    main_with(|options: &Options| options.placement.run(program))
}
