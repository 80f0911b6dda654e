//! Comparing `train` on several ranks with one worker on the CPU.

use std::path::Path;
use std::process::Command;

use gradwright::io::read_tensors;
use gradwright_examples::train::train_with;

use crate::harness::*;

const FLAGS: &str = "GRADWRIGHT_TEST_FLAGS";

fn run(out: &Path, flags: &str) {
    let common = ["--optimizer", "sgd", "--steps", "20", "--out", out.to_str().unwrap()];
    train_with(&[&common[..], &flags.split_whitespace().collect::<Vec<_>>()].concat(), &|_| {})
        .unwrap();
}

#[test]
#[ignore = "other tests run it"]
fn one_rank() {
    if let Some(out) = inherited_folder() {
        run(&out, &std::env::var(FLAGS).unwrap());
    }
}

/// The weights after 20 SGD steps with these flags, in this process.
pub fn weights_alone(flags: &str) -> Vec<f64> {
    let out = tempfile::tempdir().unwrap();
    run(out.path(), flags);
    weights(out.path())
}

/// Checks that the same steps on `ranks` give `expected`, and returns what the job printed.
#[track_caller]
pub fn assert_trains_to(
    expected: &[f64],
    (transport, ranks): (Transport, usize),
    flags: &str,
    set_up: impl FnOnce(&mut Command) -> &mut Command,
) -> String {
    let out = tempfile::tempdir().unwrap();
    let mut job = child("train::one_rank", transport, ranks, out.path());
    job.arg("--ignored").env(FLAGS, format!("--workers {ranks} {flags}"));
    let output = set_up(&mut job).output().unwrap();
    assert!(output.status.success(), "{flags} on {transport:?}:\n{}", text_of(&output));
    let found = weights(out.path());
    assert_eq!(found.len(), expected.len());
    let worst = found.iter().zip(expected).map(|(a, b)| (a - b).abs()).max_by(f64::total_cmp);
    let worst = worst.unwrap();
    println!("`{flags}` on {ranks} ranks of {transport:?}: the weights differ by {worst:.1e}");
    assert!(worst < 1e-4);
    text_of(&output)
}

fn weights(out: &Path) -> Vec<f64> {
    let tensors = read_tensors(out.join("model.safetensors")).unwrap();
    tensors.iter().flat_map(|(_, tensor)| tensor.to_vec::<f64>()).collect()
}
