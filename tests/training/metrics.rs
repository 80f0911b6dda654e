//! Scalars as JSON Lines and as TensorBoard's events.

use std::fs;
use std::path::Path;

use gradwright::io::Metrics;
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::assert_mentions;

/// The step, name and value of each line.
pub fn logged(folder: &Path) -> Vec<Value> {
    let text = fs::read_to_string(folder.join("metrics.jsonl")).unwrap();
    let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.map(|line| json!([line["step"], line["name"], line["value"]])).collect()
}

/// The contents of the only file that TensorBoard would read.
fn event_file(folder: &Path) -> Vec<u8> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|e| e.unwrap().path()).collect();
    paths.retain(|path| path.file_name().unwrap().to_str().unwrap().contains("tfevents"));
    assert_eq!(paths.len(), 1, "{paths:?}");
    fs::read(&paths[0]).unwrap()
}

/// Each event without its time. A record is a length, a checksum, the event and a checksum, and an
/// event starts with nine bytes of time.
pub fn timeless_events(folder: &Path) -> Vec<Vec<u8>> {
    let (file, mut events) = (event_file(folder), Vec::new());
    let mut rest = &file[..];
    while let Some(length) = rest.first_chunk() {
        let end = 12 + u64::from_le_bytes(*length) as usize;
        events.push(rest[12 + 9..end].to_vec());
        rest = &rest[end + 4..];
    }
    events
}

#[test]
fn the_event_file_is_byte_for_byte_tensorboards() {
    let (folder, long_name) = (tempdir().unwrap(), format!("größe/{}", "x".repeat(130)));
    let lines = [
        json!({"step": 0, "time": 1000.5, "name": "loss", "value": 0.1}),
        json!({"step": 300, "time": 1300.5, "name": long_name, "value": "-Infinity"}),
    ];
    fs::write(folder.path().join("metrics.jsonl"), format!("{}\n{}\n", lines[0], lines[1]))
        .unwrap();
    Metrics::resume(&folder, 300).unwrap();
    assert_eq!(event_file(folder.path()), include_bytes!("fixtures/scalars.events"));

    let live = tempdir().unwrap();
    let mut metrics = Metrics::create(&live).unwrap();
    metrics.log(0, [("loss", 0.1)]).unwrap();
    metrics.log(300, [(long_name, f64::NEG_INFINITY)]).unwrap();
    assert_eq!(timeless_events(live.path()), timeless_events(folder.path()));
}

#[test]
fn any_name_and_any_value_is_valid_json() {
    let (folder, name) = (tempdir().unwrap(), "a\"\\\n\0<");
    let values = [0.1, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
    Metrics::create(&folder).unwrap().log(7, values.map(|value| (name, value))).unwrap();
    let events = timeless_events(folder.path());
    Metrics::resume(&folder, 7).unwrap();
    let expected = [json!(0.1), json!("NaN"), json!("Infinity"), json!("-Infinity")];
    assert_eq!(logged(folder.path()), expected.map(|value| json!([7, name, value])));
    assert_eq!(timeless_events(folder.path()), events);
}

#[test]
fn a_run_cut_at_any_byte_after_its_checkpoint_resumes_with_each_step_once() {
    let log = |mut metrics: Metrics, steps: &[usize]| {
        steps.iter().for_each(|&step| metrics.log(step, [("x", step as f64)]).unwrap());
    };
    let folder = tempdir().unwrap();
    let path = folder.path().join("metrics.jsonl");
    log(Metrics::create(&folder).unwrap(), &[1, 2]);
    let (whole, events) = (fs::read_to_string(&path).unwrap(), timeless_events(folder.path()));
    for length in whole.find('\n').unwrap() + 1..=whole.len() {
        fs::write(&path, &whole[..length]).unwrap();
        log(Metrics::resume(&folder, 1).unwrap(), &[2]);
        assert_eq!(logged(folder.path()), [json!([1, "x", 1.0]), json!([2, "x", 2.0])]);
        assert_eq!(timeless_events(folder.path()), events);
    }
}

#[test]
fn starting_afresh_removes_only_our_own_metrics() {
    let folder = tempdir().unwrap();
    let foreign = folder.path().join("events.out.tfevents.1.laptop");
    fs::write(&foreign, "").unwrap();
    Metrics::resume(&folder, 5).unwrap().log(6, [("x", 1.0)]).unwrap();
    Metrics::create(&folder).unwrap();
    fs::remove_file(foreign).expect("it should still be there");
    assert!(logged(folder.path()).is_empty());
    assert_eq!(timeless_events(folder.path()).len(), 1);
}

#[test]
fn a_foreign_line_is_named_and_kept() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("metrics.jsonl");
    fs::write(&path, "\n{\"loss\": 1}\n").unwrap();
    assert_mentions(Metrics::resume(&folder, 1).unwrap_err(), &["metrics.jsonl", "line 2"]);
    assert_eq!(fs::read_to_string(path).unwrap(), "\n{\"loss\": 1}\n");
}
