//! Running one scenario on every transport.
//!
//! MPI starts once in a process, so for MPI a test starts this very binary under `mpirun`, with its
//! own name as the filter. There it finds itself to be one rank, and runs only its scenario.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use gradwright::prelude::*;

pub type Outcome = Result<(), Box<dyn Error>>;

/// Set in a process that a test has started, to a folder that its ranks share.
const FOLDER: &str = "GRADWRIGHT_TEST_FOLDER";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Threads,
    Mpi,
}

pub const TRANSPORTS: &[Transport] = if cfg!(feature = "mpi") {
    &[Transport::Threads, Transport::Mpi]
} else {
    &[Transport::Threads]
};

/// A launch that gives up long before a test runner would.
pub fn launch(ranks: usize) -> Launch {
    Launch::new(ranks).timeout(Duration::from_secs(60)).grace(Duration::from_secs(60))
}

/// Runs `scenario` on this many ranks. A test may call this, or `on_each`, only once.
pub fn on_ranks(ranks: usize, scenario: impl Fn(&World) -> Outcome + Sync) {
    run(test_of(&scenario), &[ranks], &|world, _| scenario(world));
}

/// Runs `scenario` at each world size in turn. All the runs on one transport share a folder.
pub fn on_each(sizes: &[usize], scenario: impl Fn(&World, &Path) -> Outcome + Sync) {
    run(test_of(&scenario), sizes, &scenario);
}

fn run(test: &str, sizes: &[usize], scenario: &(dyn Fn(&World, &Path) -> Outcome + Sync)) {
    if let Some(folder) = inherited_folder() {
        let results = launch(8).run(|world| scenario(world, &folder)).unwrap();
        return assert_eq!(results.len(), 1, "under mpirun a process is one rank");
    }
    let _alone = cards_alone();
    for &transport in TRANSPORTS {
        let folder = tempfile::tempdir().unwrap();
        for &size in sizes {
            // Hosts change nothing for threads.
            if transport == Transport::Threads && is_on_hosts() {
                break;
            }
            if transport == Transport::Threads || size == 1 {
                launch(size).run(|world| scenario(world, folder.path())).unwrap();
            } else {
                let output = child(test, transport, size, folder.path()).output().unwrap();
                let text = text_of(&output);
                assert!(output.status.success(), "on {size} MPI ranks:\n{text}");
                assert_eq!(text.matches("1 passed").count(), size, "{text}");
            }
        }
    }
}

/// Whether `.ci/mpi hosts` has MPI's ranks spread over several hosts.
pub fn is_on_hosts() -> bool {
    std::env::var_os("MPI_HOSTS").is_some()
}

/// Keeps other tests off the cards, if there are any. NCCL allows each one launch at a time.
pub fn cards_alone() -> Option<MutexGuard<'static, ()>> {
    static TURN: Mutex<()> = Mutex::new(());
    cfg!(feature = "cuda").then(|| TURN.lock().unwrap_or_else(PoisonError::into_inner))
}

/// The name of the test in which a closure is written.
pub fn test_of<F>(closure: &F) -> &'static str {
    let path = std::any::type_name_of_val(closure).split("::{{closure}}").next().unwrap();
    path.split_once("::").unwrap().1
}

/// The shared folder, if a test has started this process.
pub fn inherited_folder() -> Option<PathBuf> {
    std::env::var_os(FOLDER).map(PathBuf::from)
}

/// The command that runs one test again: in one new process, or under `mpirun` on loopback.
pub fn child(test: &str, transport: Transport, ranks: usize, folder: &Path) -> Command {
    let binary = std::env::current_exe().unwrap();
    let mut command = match transport {
        Transport::Threads => Command::new(binary),
        Transport::Mpi => {
            let mut mpirun = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.ci/mpi"));
            mpirun.args(["run", &ranks.to_string()]).arg(binary);
            mpirun
        }
    };
    command.args(["--exact", test, "--nocapture"]).env(FOLDER, folder).env("RUST_BACKTRACE", "0");
    command
}

pub fn text_of(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

#[track_caller]
pub fn assert_close(found: &Tensor, expected: &[f64], tolerance: f64) {
    let found = found.to_vec::<f64>();
    let close = found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(found.len() == expected.len() && close, "found {found:?}, expected {expected:?}");
}

/// Compares the parameters that this rank holds.
#[track_caller]
pub fn assert_same_weights(found: &impl Params, expected: &impl Params, tolerance: f64) {
    for ((_, found), (_, expected)) in found.named_params().iter().zip(expected.named_params()) {
        if found.is_here() {
            assert_close(found, &expected.to_vec(), tolerance);
        }
    }
}

/// Compares gradients that are each on one rank. One that is absent must be so everywhere.
#[track_caller]
pub fn assert_same_shards(world: &World, found: &Grads, expected: &Grads, tolerance: f64) {
    for (name, grad) in found.iter() {
        assert_close(grad, &expected.get(name).expect(name).to_vec(), tolerance);
    }
    let held = world.all_reduce(&Tensor::scalar(found.iter().count() as i64), ReduceOp::Sum);
    assert_eq!(held.unwrap().item::<i64>(), expected.iter().count() as i64);
}

/// The error that ends a launch on threads.
pub fn failure_of(ranks: usize, scenario: impl Fn(&World) -> Outcome + Sync) -> String {
    launch(ranks).on_threads().run(scenario).unwrap_err().to_string()
}

#[track_caller]
pub fn assert_says(message: &str, words: &str) {
    assert!(message.contains(words), "`{words}` is not in: {message}");
}

/// Checks that every rank holds the same bits.
#[track_caller]
pub fn assert_replicas_identical(world: &World, model: &impl Params) {
    let values = model.named_params().into_iter().flat_map(|(_, param)| param.to_vec::<f64>());
    let bits: Vec<i64> = values.map(|value| value.to_bits().cast_signed()).collect();
    let all = world.all_gather(&Tensor::from_vec(bits.clone(), [bits.len()])).unwrap();
    assert!(all.to_vec::<i64>() == bits.repeat(world.size()), "the replicas have drifted");
}

/// The message with which `action` panics.
#[track_caller]
pub fn panic_of(action: impl FnOnce()) -> String {
    let payload = std::panic::catch_unwind(std::panic::AssertUnwindSafe(action)).unwrap_err();
    let text = payload.downcast_ref::<String>().cloned();
    text.unwrap_or_else(|| payload.downcast_ref::<&str>().unwrap().to_string())
}
