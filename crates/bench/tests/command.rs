//! The program's flags, on the simulated device.

use std::process::{Command, Output};

use serde_json::Value;

fn bench(arguments: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gradwright-bench"));
    command.arg("--threads=1").args(arguments.split(' ')).output().unwrap()
}

fn timed(arguments: &str) -> Value {
    let output = bench(arguments);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn without_flags_the_line_has_only_the_time() {
    let line = timed("--workload=mlp-tiny --seconds=0");
    let mut keys: Vec<_> = line.as_object().unwrap().keys().collect();
    keys.sort();
    assert_eq!(keys, ["ms_per_step", "peer", "steps", "threads", "workload"]);
}

#[test]
fn the_counts_are_for_one_step_and_leave_out_the_waits_of_the_clock() {
    let [short, long] = [0.0, 0.2].map(|seconds| {
        timed(&format!("--workload=mlp-tiny --device=simulated --seconds={seconds}"))
    });
    assert!(long["steps"].as_u64() > short["steps"].as_u64());
    assert!(short["launches"].as_u64() > Some(0));
    for count in ["launches", "bytes", "transfers"] {
        assert_eq!(short[count], long[count], "{count}");
    }
    assert_eq!(short["waits"], 0);
}

#[test]
fn gpt2_gives_its_tokens_for_a_second() {
    let line = timed("--workload=gpt2 --small --precision=bf16 --seconds=0");
    let [rate, ms] = ["tokens_per_second", "ms_per_step"].map(|key| line[key].as_f64().unwrap());
    assert!((rate - 2.0 * 32.0 * 1e3 / ms).abs() < 0.06 + 1e-3 * rate, "{line}");
}

#[test]
fn each_kind_of_model_trains_at_its_small_size() {
    let names = "ode-tiny ode recsys-sgd recsys gcn mobilenet siren lstm unet decoder vit";
    for (name, device) in names.split(' ').flat_map(|name| [(name, "cpu"), (name, "simulated")]) {
        // The program fails on a loss that is not finite.
        let line = timed(&format!("--workload={name} --device={device} --small --seconds=0"));
        assert_eq!((line["workload"].as_str(), line["steps"].as_u64()), (Some(name), Some(2)));
    }
}

#[test]
fn a_bad_set_up_ends_with_one_line() {
    for (arguments, words) in [
        ("--device=tpu", "is no device"),
        ("--device=cuda:999", "cannot use cuda:999"),
        ("--precision=f16", "f32, bf16"),
        ("--device=simulated --soak=1", "cannot be used with"),
        ("--precision=bf16 --replay=file", "needs --precision f32"),
    ] {
        let output = bench(&format!("--workload=mlp {arguments}"));
        let text = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), text.lines().count()), (Some(1), 1), "{text}");
        assert!(text.contains(words) && output.stdout.is_empty(), "{text}");
    }
}
