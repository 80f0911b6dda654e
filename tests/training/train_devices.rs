//! `train --device`. Each test has devices of its own.

use gradwright::prelude::*;
use tempfile::tempdir;

use crate::train::{run, try_run};

const SGD: &str = "--optimizer sgd --steps 20";

#[test]
fn a_device_gives_the_cpus_weights() {
    let expected = run(SGD);
    run(&format!("{SGD} --device simulated:400")).assert_agrees_with(&expected);
    run(&format!("{SGD} --device simulated:401 --workers 3 --shard")).assert_agrees_with(&expected);
    assert!([400, 401].iter().all(|&number| Device::Simulated(number).counts().launches > 0));
}

#[test]
fn offload_gives_the_cpus_weights() {
    let flags = format!("{SGD} --device simulated:450 --workers 2 --shard --offload");
    run(&flags).assert_agrees_with(&run(SGD));
    let flags = "--optimizer sgd --steps 3 --batch 3 --experts 3";
    run(&format!("{flags} --device simulated:451 --workers 4 --shard-parameters --offload"))
        .assert_agrees_with(&run(flags));
}

#[test]
fn pcgrad_on_a_device_gives_the_cpus_weights() {
    let flags = format!("{SGD} --task pair --aggregator pcgrad --accumulate 2");
    let (expected, flags) = (run(&flags), format!("{flags} --device simulated:410"));
    run(&flags).assert_agrees_with(&expected);
    run(&format!("{flags} --workers 3 --shard")).assert_agrees_with(&expected);
}

#[test]
fn a_step_waits_only_for_what_it_logs_and_for_the_aggregator() {
    let device = Device::Simulated(420);
    for (flags, each_step) in [("", 1), ("--task pair --aggregator pcgrad", 2)] {
        let [short, long] = [1, 4].map(|steps| {
            let before = device.counts();
            run(&format!("--device {device} --batch 4 --accumulate 2 --steps {steps} {flags}"));
            (device.counts() - before).waits
        });
        assert_eq!(long - short, 3 * each_step, "with `{flags}`");
    }
}

#[test]
fn a_run_resumes_on_another_device() {
    let mut stopped = run(&format!("{SGD} --steps 8 --device simulated:430"));
    stopped.printed = try_run(stopped.out.path(), &format!("{SGD} --resume")).unwrap();
    assert!(stopped.printed.contains("after step 8"));
    stopped.assert_agrees_with(&run(SGD));
}

#[test]
fn a_missing_device_and_a_diverged_run_are_errors() {
    let error = |flags| try_run(tempdir().unwrap().path(), flags).unwrap_err().to_string();
    assert!(error("--device tpu").contains("\"tpu\" is no device"));
    assert!(error("--device cuda:999").starts_with("cannot use cuda:999"));
    let diverged = error("--device simulated:440 --optimizer sgd --lr 1e30 --batch 4 --steps 9");
    assert!(diverged.contains("training diverged"), "{diverged}");
}

#[test]
#[ignore = "needs a card, or the emulator"]
fn the_cpus_weights_come_out_on_cuda() {
    for flags in [SGD.to_owned(), format!("{SGD} --task pair --aggregator pcgrad --accumulate 2")] {
        run(&format!("{flags} --device cuda")).assert_agrees_with(&run(&flags));
    }
}

#[test]
#[ignore = "needs a card, or the emulator"]
fn offload_gives_the_cpus_weights_on_cuda() {
    run(&format!("{SGD} --device cuda --workers 2 --shard --offload"))
        .assert_agrees_with(&run(SGD));
    let flags = "--optimizer sgd --steps 3 --batch 3 --experts 3";
    run(&format!("{flags} --device cuda --workers 4 --shard-parameters --offload"))
        .assert_agrees_with(&run(flags));
}
