//! The `train` example, through its command line.

use std::fs;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use gradwright::io::read_tensors;
use gradwright::prelude::*;
use gradwright_examples::data::Failure;
use gradwright_examples::train::{Network, train_with};
use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::data_files::small_folder;
use crate::metrics::{logged, timeless_events};
use crate::{assert_close, assert_mentions, child, child_folder};

pub fn try_run(out: &Path, flags: &str) -> Result<String, Failure> {
    let printed = Mutex::new(Vec::new());
    let mut arguments = vec!["--json", "--threads", "1", "--out", out.to_str().unwrap()];
    arguments.extend(flags.split_whitespace());
    train_with(&arguments, &|text| printed.lock().unwrap().push(text.to_owned()))?;
    Ok(printed.into_inner().unwrap().join("\n"))
}

pub struct Finished {
    pub out: TempDir,
    pub printed: String,
}

pub fn run(flags: &str) -> Finished {
    let out = tempdir().unwrap();
    Finished { printed: try_run(out.path(), flags).unwrap(), out }
}

impl Finished {
    pub fn json(&self) -> Value {
        serde_json::from_str(self.printed.lines().last().unwrap()).unwrap()
    }

    pub fn weights(&self) -> Vec<f64> {
        let tensors = read_tensors(self.out.path().join("model.safetensors")).unwrap();
        tensors.iter().flat_map(|(_, tensor)| tensor.to_vec::<f64>()).collect()
    }

    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.out.path().join(name)).unwrap()
    }

    #[track_caller]
    pub fn assert_agrees_with(&self, other: &Self) {
        assert_close(&self.weights(), &other.weights(), 1e-4);
        let loss = |run: &Self| [run.json()["loss"].as_f64().unwrap()];
        assert_close(&loss(self), &loss(other), 1e-4);
    }
}

#[test]
fn the_defaults_reach_97_percent_on_the_digits() {
    let done = run("");
    let json = done.json();
    assert!(json["accuracy"][0].as_f64().unwrap() >= 0.97, "{json}");
    assert!(json["steps"] == 60 * 23 && json["seconds"].is_f64() && json["loss"].is_f64());
    assert!(done.printed.contains("8 of 8 parameters get a gradient"), "{}", done.printed);
    assert!(done.file("loss.svg").contains("<polyline"));
    assert!(done.file("gradient_norms.svg").contains("conv2"));
}

#[test]
fn the_network_for_28_by_28_is_the_benchmarks() {
    assert_eq!(Network::for_images([28, 28], &[10]).param_count(), 225_034);
}

#[test]
fn pieces_workers_and_shards_give_the_same_weights() {
    let flags = "--optimizer sgd --steps 20";
    let whole = run(flags);
    let start = run("--steps 0").weights();
    assert!(whole.weights().iter().zip(start).any(|(now, then)| (now - then).abs() > 1e-2));
    run(&format!("{flags} --accumulate 3")).assert_agrees_with(&whole);
    run(&format!("{flags} --workers 2 --shard")).assert_agrees_with(&whole);
}

#[test]
fn sharded_parameters_give_the_same_weights() {
    let flags = "--optimizer sgd --steps 20";
    let sharded = run(&format!("{flags} --workers 4 --accumulate 3 --shard-parameters"));
    sharded.assert_agrees_with(&run(flags));
    assert!(sharded.printed.contains("8 of 8 parameters get a gradient"), "{}", sharded.printed);

    let flags = "--task pair --aggregator pcgrad --optimizer sgd --steps 4";
    run(&format!("{flags} --workers 3 --shard-parameters")).assert_agrees_with(&run(flags));
}

#[test]
fn experts_give_the_same_weights_on_three_workers() {
    let flags = "--optimizer sgd --steps 20 --experts 6";
    let (alone, shared) = (run(flags), run(&format!("{flags} --workers 3")));
    shared.assert_agrees_with(&alone);
    run(&format!("{flags} --workers 2 --shard-parameters")).assert_agrees_with(&alone);
    assert!(shared.printed.contains("mixture.gate.weight         norm"), "{}", shared.printed);
}

#[test]
fn four_workers_with_parts_of_the_model_resume_on_two_and_on_one() {
    let flags = "--optimizer lamb --batch 12 --experts 3";
    let unbroken = run(&format!("{flags} --steps 6"));
    let mut stopped = run(&format!("{flags} --steps 2 --workers 4 --shard-parameters"));
    for rest in ["--steps 4 --workers 2 --shard-parameters", "--steps 6"] {
        stopped.printed = try_run(stopped.out.path(), &format!("{flags} {rest} --resume")).unwrap();
        assert!(stopped.printed.contains("resuming"));
    }
    stopped.assert_agrees_with(&unbroken);
    let error = try_run(stopped.out.path(), "--optimizer lamb --batch 12 --resume").unwrap_err();
    assert_mentions(error.to_string(), &["--experts 3"]);
}

#[test]
fn flags_for_scale_that_cannot_work_are_refused() {
    for (flags, why) in [
        ("--experts 1", "at least 2"),
        ("--experts 99999", "--experts is too large"),
        ("--experts 4 --task pair", "--experts is for one task"),
        ("--offload", "needs --device"),
    ] {
        let error = try_run(tempdir().unwrap().path(), flags).unwrap_err();
        assert_mentions(error.to_string(), &[why]);
    }
}

#[test]
fn pcgrad_gives_the_same_weights_on_three_sharded_workers() {
    let flags = "--task pair --aggregator pcgrad --optimizer sgd --steps 20";
    let shared = run(&format!("{flags} --workers 3 --accumulate 2 --shard"));
    shared.assert_agrees_with(&run(flags));
    assert_eq!(shared.json()["accuracy"].as_array().unwrap().len(), 2);
    assert_eq!(shared.printed.matches("test accuracy").count(), 1, "only one worker prints");
    assert!(shared.file("conflict.svg").contains("<polyline"));
}

#[test]
fn workers_may_outnumber_the_samples() {
    let data = small_folder(5);
    let flags = format!("--data {} --optimizer sgd --batch 2", data.path().display());
    let many = run(&format!("{flags} --workers 4 --accumulate 5 --shard"));
    many.assert_agrees_with(&run(&flags));
    assert_eq!(many.json()["steps"], 3 * 2);
    let flags = format!("{flags} --experts 2");
    run(&format!("{flags} --workers 4 --shard-parameters")).assert_agrees_with(&run(&flags));
}

#[test]
fn a_run_resumes_at_another_world_size() {
    let flags = "--task pair --aggregator pcgrad --optimizer lamb --batch 12";
    let mut stopped = run(&format!("{flags} --steps 3 --workers 3 --shard"));
    let resumed = try_run(stopped.out.path(), &format!("{flags} --steps 6 --workers 2 --resume"));
    stopped.printed = resumed.unwrap();
    assert!(stopped.printed.contains("after step 3"));
    stopped.assert_agrees_with(&run(&format!("{flags} --steps 6")));
}

#[test]
fn a_killed_run_resumes_to_the_same_bits() {
    const FLAGS: &str = "--batch 250 --save-every 2 --resume";
    if let Some(out) = child_folder() {
        return drop(try_run(&out, &format!("{FLAGS} --steps 1000")).unwrap());
    }
    let out = tempdir().unwrap();
    let position =
        || Checkpoint::read(out.path().join("checkpoint.safetensors")).map(|c| c.position());
    let mut victim =
        child("train::a_killed_run_resumes_to_the_same_bits", out.path(), None).spawn().unwrap();
    let deadline = Instant::now() + Duration::from_secs(120);
    while position().is_err() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    victim.kill().unwrap();
    assert!(!victim.wait().unwrap().success(), "it should have been killed in mid-run");

    // An epoch has six batches, so this crosses into a new one.
    let flags = format!("{FLAGS} --steps {}", position().unwrap() / 250 + 8);
    assert!(try_run(out.path(), &flags).unwrap().contains("resuming"));
    let unbroken = run(&flags);
    for file in ["model.safetensors", "checkpoint.safetensors", "loss.svg"] {
        let [ours, theirs] =
            [&out, &unbroken.out].map(|out| fs::read(out.path().join(file)).unwrap());
        assert!(ours == theirs, "{file} differs");
    }
    assert_eq!(logged(out.path()), logged(unbroken.out.path()));
    assert_eq!(timeless_events(out.path()), timeless_events(unbroken.out.path()));
}

#[test]
fn failures_are_one_line_and_keep_the_checkpoint() {
    let done = run("--steps 1 --optimizer sgd");
    let checkpoint = || fs::read(done.out.path().join("checkpoint.safetensors")).unwrap();
    let before = checkpoint();
    let refusal = |flags: &str| try_run(done.out.path(), flags).unwrap_err();
    assert_mentions(refusal("--resume --seed 1"), &["cannot resume", "--optimizer sgd --seed 0"]);
    assert_mentions(refusal("--resume --optimizer sgd --lr 1e30"), &["diverged", "--lr"]);
    assert_mentions(refusal("--aggregator pcgrad"), &["--task pair"]);
    assert_mentions(refusal("--data no/such/folder"), &["no/such/folder"]);
    let (tiny, other) = (small_folder(3), small_folder(8));
    assert_mentions(refusal(&format!("--data {}", tiny.path().display())), &["[3, 3]"]);
    assert_mentions(refusal(&format!("--resume --data {}", other.path().display())), &["--data"]);
    for flag in ["--accumulate", "--batch", "--workers", "--threads", "--save-every"] {
        let message = refusal(&format!("{flag} 0")).to_string();
        assert_mentions(message.lines().next().unwrap(), &[flag, "at least 1"]);
    }
    assert!(checkpoint() == before);
}
