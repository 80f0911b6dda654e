//! Trains a small network on images or a table: `cargo run --release --example train -- --help`.
//!
//! The work is in `examples/support/train`, where the tests can call it. Start with `step.rs`.

use std::io::{Write, stdout};
use std::process::ExitCode;

use clap::Parser;
use gradwright_examples::train::{Options, train};

fn main() -> ExitCode {
    // A closed pipe is no reason to lose a run.
    let print = |text: &str| drop(writeln!(stdout(), "{text}"));
    match train(&Options::parse(), &print) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
