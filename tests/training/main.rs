//! Optimizers, checkpoints, data files, metrics and the `train` example.

mod batching;
mod checkpoints;
mod clipping;
mod damaged_files;
mod data_files;
mod device_files;
mod doubtful_tables;
mod foreign_weights;
mod fuzzed_files;
mod fuzzed_readers;
mod fuzzed_tables;
mod half_files;
mod higher_order;
mod large_files;
mod metrics;
mod numpy_files;
mod optimizer_limits;
mod optimizers;
mod released_files;
mod replaced_files;
mod shaped_optimizers;
mod tables;
mod train;
mod train_devices;
mod train_safety;
mod train_tables;
mod trainable_checkpoints;
mod translations;
mod update_kernels;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, Stdio};

use gradwright::prelude::*;

/// Two one-element parameters.
#[derive(Module, Clone)]
struct Pair {
    a: Param,
    b: Param,
}

impl Pair {
    fn new(a: f64, b: f64) -> Self {
        Self { a: Param::new(Tensor::scalar(a)), b: Param::new(Tensor::scalar(b)) }
    }

    fn values(&self) -> [f64; 2] {
        [self.a.item(), self.b.item()]
    }

    fn grads(&self, a: impl Into<Option<f64>>, b: impl Into<Option<f64>>) -> Grads {
        let mut grads = Grads::new(self);
        for (name, grad) in [("a", a.into()), ("b", b.into())] {
            grad.into_iter().for_each(|grad| grads.set(name, Tensor::scalar(grad)));
        }
        grads
    }

    fn step(&mut self, optimizer: &mut dyn Optimizer, a: Option<f64>, b: Option<f64>) {
        let mut grads = self.grads(a, b);
        optimizer.step(self, &mut grads);
    }
}

#[track_caller]
fn assert_close(got: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(got.len(), expected.len());
    for (at, (got, expected)) in got.iter().zip(expected).enumerate() {
        assert!((got - expected).abs() <= tolerance, "at {at}: {got} is not {expected}");
    }
}

#[track_caller]
fn assert_mentions(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    assert_eq!(message.lines().count(), 1, "not one line: {message}");
    for part in parts {
        assert!(message.contains(part), "`{part}` is not in: {message}");
    }
}

#[track_caller]
fn panic_of<R>(action: impl FnOnce() -> R) -> String {
    let payload = catch_unwind(AssertUnwindSafe(action)).err().expect("it should panic");
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or(payload.downcast_ref::<&str>().copied()).expect("a message").to_owned()
}

fn file_of(contents: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    file
}

const CHILD_FOLDER: &str = "GRADWRIGHT_TEST_CHILD_FOLDER";

/// A command that runs `test` again in a new process, where [`child_folder`] gives `folder`.
/// `shell_setup` runs first, in the shell that then becomes that process.
fn child(test: &str, folder: &std::path::Path, shell_setup: Option<&str>) -> Command {
    let program = std::env::current_exe().unwrap();
    let mut command = Command::new(shell_setup.map_or(program.as_os_str(), |_| "sh".as_ref()));
    if let Some(setup) = shell_setup {
        command.args(["-c", &format!("{setup}; exec \"$0\" \"$@\"")]).arg(program);
    }
    command.args(["--exact", test]).env(CHILD_FOLDER, folder).stdout(Stdio::piped());
    command
}

fn child_folder() -> Option<std::path::PathBuf> {
    std::env::var_os(CHILD_FOLDER).map(Into::into)
}

#[track_caller]
fn assert_passes(mut child: Command) {
    let output = String::from_utf8(child.output().unwrap().stdout).unwrap();
    assert!(output.contains("ok. 1 passed"), "{output}");
}
