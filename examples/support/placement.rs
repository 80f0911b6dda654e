//! The flags `--device` and `--precision`, which the examples share.

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Args, Parser};
use gradwright::prelude::*;

use crate::data::Failure;
use crate::flags::precision;

#[expect(missing_docs, reason = "clap would show them as the summary of an example")]
#[derive(Clone, Copy, Debug, Args)]
pub struct Placement {
    /// Where the model runs: `cpu`, `cuda`, `cuda:N` or `simulated`
    #[arg(long, value_name = "DEVICE", default_value = "cpu")]
    pub device: Device,
    /// The precision of products, `f32` or `bf16`; the weights stay f32
    #[arg(long, value_name = "DTYPE", default_value = "f32", value_parser = precision)]
    pub precision: DType,
}

impl Placement {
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
