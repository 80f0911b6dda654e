//! The `train` example on CSV files.

use std::collections::BTreeMap;
use std::fs;

use gradwright::io;
use gradwright::prelude::*;
use gradwright_examples::train::Network;
use serde_json::{Value, json};
use tempfile::{NamedTempFile, tempdir};

use crate::metrics::logged;
use crate::train::{Finished, run, try_run};
use crate::{assert_close, assert_mentions, file_of};

const THREE_TASKS: &str = "--ignore id --label side --label height --label band";

/// A grid of 10 by 10 points, with labels that follow from the position.
fn grid() -> String {
    let rows = (0..100).map(|id| {
        let (x, y) = (id % 10, id / 10);
        let (side, band) = (["left", "right"][x / 5], ["c", "b", "a"][x / 4]);
        format!("{id},{x}.5,{},0.1,{side},{},{band}\n", 1000 * y + 1_000_000, y / 5)
    });
    format!("id,x,y,constant,side,height,band\n{}", rows.collect::<String>())
}

fn data(file: &NamedTempFile, flags: &str) -> String {
    format!("--data {} {flags}", file.path().display())
}

fn schema(done: &Finished) -> Value {
    serde_json::from_str(&done.file("table.json")).unwrap()
}

#[test]
fn the_saved_model_and_schema_classify_new_rows() {
    let done = run(&data(&file_of(grid()), THREE_TASKS));
    let (json, schema) = (done.json(), schema(&done));
    let accuracy = json["accuracy"].as_array().unwrap();
    assert!(accuracy.len() == 3 && accuracy.iter().all(|a| a.as_f64() >= Some(0.9)), "{json}");
    assert!(done.printed.contains("80 training and 20 test rows"), "{}", done.printed);
    assert_eq!(schema["labels"][2], json!({"name": "band", "classes": ["a", "b", "c"]}));

    let mut net = Network::for_table(3, &[2, 2, 3]);
    io::load(&mut net, done.out.path().join("model.safetensors")).unwrap();
    let classify = |row: [f64; 3]| -> Vec<Value> {
        let number = |at: usize, key: &str| schema["features"][at][key].as_f64().unwrap();
        let scaled = (0..3).map(|at| ((row[at] - number(at, "mean")) / number(at, "scale")) as f32);
        let logits = net.forward(&Tensor::from_vec(scaled.collect(), [1, 3]));
        let class = |task: usize| logits[task].argmax(1).item::<i64>() as usize;
        (0..3).map(|task| schema["labels"][task]["classes"][class(task)].clone()).collect()
    };
    assert_eq!(classify([1.0, 1_008_200.0, 0.1]), ["left", "1", "c"]);
    assert_eq!(classify([9.2, 1_000_700.0, 0.1]), ["right", "0", "a"]);
}

#[test]
fn the_scaling_comes_from_the_training_rows_only() {
    // The values are powers of two, so four times the mean shows which four rows were counted.
    let file = file_of("x,y\n1,a\n2,b\n4,a\n8,b\n16,a\n");
    let schema = schema(&run(&data(&file, "--label y --steps 0")));
    let [mean, scale] = ["mean", "scale"].map(|key| schema["features"][0][key].as_f64().unwrap());
    let held_out = 31.0 - 4.0 * mean;
    assert!([1.0, 2.0, 4.0, 8.0, 16.0].contains(&held_out), "{mean}");
    let variance = (341.0 - held_out * held_out) / 4.0 - mean * mean;
    assert_close(&[scale], &[variance.sqrt()], 1e-12);
}

#[test]
fn a_spreadsheets_export_trains_to_the_same_bits() {
    let german = grid().replace(',', ";").replace('.', ",").replacen("left", "LEFT", 1);
    let text = format!("\u{feff}Messwerte;;;;;;\n\n{german}").replace('\n', "\r\n");
    let file = NamedTempFile::with_suffix(".CSV").unwrap();
    fs::write(&file, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    let saved = run(&data(&file, "--label SIDE --ignore Band --steps 3"));
    let clean = run(&data(&file_of(grid()), "--label side --ignore band --steps 3"));
    assert_eq!((saved.weights(), schema(&saved)), (clean.weights(), schema(&clean)));
    for note in ["`LEFT` is read as `left`", "`id` counts the rows"] {
        assert!(saved.printed.contains(note), "{}", saved.printed);
    }
}

#[test]
fn three_labels_combine_with_pieces_workers_shards_and_resuming() {
    let file = file_of(grid());
    let flags = data(&file, &format!("{THREE_TASKS} --aggregator pcgrad --optimizer sgd"));
    let mut split = run(&format!("{flags} --steps 3 --workers 3 --accumulate 2 --shard"));
    for _ in 0..2 {
        let flags = format!("{flags} --steps 6 --workers 2 --resume");
        split.printed = try_run(split.out.path(), &flags).unwrap();
    }
    split.assert_agrees_with(&run(&format!("{flags} --steps 6")));

    let scalars = logged(split.out.path());
    let named = |name: &str| -> Vec<_> { scalars.iter().filter(|s| s[1] == name).collect() };
    let steps = |name| -> Vec<_> { named(name).iter().map(|s| s[0].as_u64().unwrap()).collect() };
    for name in ["loss/side", "loss/band", "norm/input", "cosine"] {
        assert_eq!(steps(name), [1, 2, 3, 4, 5, 6], "{name}");
    }
    assert_eq!(steps("test/loss"), [3, 6]);
    assert_eq!(named("test/accuracy/band")[1][2], split.json()["accuracy"][2]);

    let swapped = flags.replace("side --label height", "height --label side") + " --resume";
    assert_mentions(try_run(split.out.path(), &swapped).unwrap_err(), &["cannot resume"]);
}

#[test]
fn bad_tables_and_flags_give_one_line_with_a_way_out() {
    let out = tempdir().unwrap();
    let refusal =
        |text: &str, flags| try_run(out.path(), &data(&file_of(text), flags)).unwrap_err();
    for (flags, parts) in [
        ("", ["--label", "`id`, `x`"]),
        ("--label colour", ["no column `colour`", "`side`"]),
        ("--label side --ignore di", ["no column `di`", "`id`"]),
        ("--label side", ["line 2, column `band`", "--ignore"]),
        ("--label side --label SIDE", ["`side`", "twice"]),
        ("--label id", ["100 different values", "classes"]),
        ("--label constant", ["`0.1`", "every row"]),
        ("--label side --task pair", ["--task pair", "repeat --label"]),
        ("--label side --aggregator mgda", ["--aggregator", "several --label"]),
    ] {
        assert_mentions(refusal(&grid(), flags), &parts);
    }
    let five = |cell: &str| format!("x;y\n1;a\n2;b\n{cell};a\n3;b\n-{cell};a\n");
    assert_mentions(refusal(&five("1,234"), "--label y"), &["line 4, column `x`", "--decimal"]);
    assert_mentions(refusal(&five("1e300"), "--label y"), &["`x`", "too far apart"]);
    assert_mentions(refusal(&five("1"), "--label y --ignore x"), &["no column is left"]);
    assert_mentions(refusal("x,y\n1,a\n2,b\n", "--label y"), &["2 rows are too few"]);
    assert_mentions(try_run(out.path(), "--label y").unwrap_err(), &["--data FILE.csv"]);
    assert_mentions(try_run(out.path(), "--data no.csv --label y").unwrap_err(), &["no.csv"]);
    assert_eq!(fs::read_dir(&out).unwrap().count(), 0);
    run(&data(&file_of(five("1,234")), "--label y --decimal comma --steps 1"));
}

#[test]
fn names_stay_text_in_charts_and_graphs() {
    let name = "</text><a&b>\"'\\N\x01\x1b\u{ffff}";
    let file = file_of(format!("x,{name}\n1,a\n2,b\n3,a\n4,b\n5,a\n"));
    let done = run(&data(&file, &format!("--label {name} --steps 2")));
    let escaped = "&lt;/text&gt;&lt;a&amp;b&gt;&quot;&apos;\\N\u{fffd}\u{fffd}\u{fffd}";
    assert!(done.file("loss.svg").contains(escaped));
    assert!(!done.printed.contains('\x1b'), "{}", done.printed);
    assert_eq!(logged(done.out.path())[0][1], format!("loss/{name}"));

    let net = BTreeMap::from([(name, Param::new(Tensor::scalar(1.0f32)))]);
    let weight = &net[name];
    let graph = gradwright::hooks::dot(&net, &forward!(weight * 2.0));
    let label = "label=\"1. </text><a&amp;b>\\\"'\\\\N\u{fffd}\u{fffd}\u{fffd}\"];";
    assert!(graph.contains(label), "{graph}");
}
