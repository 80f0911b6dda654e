//! Runs the runner: on the stored cases, and on cases that it must not pass.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

fn stored(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("cases").join(path)
}

/// Whether the runner succeeded, and what it printed.
fn replay(folder: &Path) -> (bool, String) {
    replay_with(folder, &[])
}

fn replay_with(folder: &Path, flags: &[&str]) -> (bool, String) {
    let mut runner = Command::new(env!("CARGO_BIN_EXE_gradwright-reference"));
    let output = runner.arg(folder).args(flags).output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

const ALL_PASSED: &str = "697 passed, 0 failed\n";

#[test]
fn every_stored_case_passes() {
    let (succeeded, output) = replay(&stored(""));
    assert!(succeeded && output == ALL_PASSED, "{output}");
}

#[test]
fn every_stored_case_passes_on_a_simulated_device() {
    let (succeeded, output) = replay_with(&stored(""), &["--device", "simulated"]);
    assert!(succeeded && output == ALL_PASSED, "{output}");
}

#[test]
fn an_unknown_device_replays_nothing() {
    assert_eq!(replay_with(&stored(""), &["--device", "abacus"]), (false, String::new()));
}

struct Draft {
    metadata: HashMap<String, String>,
    tensors: BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>,
}

impl Draft {
    fn bytes(&mut self, name: &str) -> &mut Vec<u8> {
        &mut self.tensors.get_mut(name).unwrap().2
    }
}

/// Asserts that a stored case fails with `message` after `edit`.
#[track_caller]
fn fails_after(case: &str, message: &str, edit: impl FnOnce(&mut Draft)) {
    let bytes = fs::read(stored(case).with_extension("safetensors")).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let own = |view: TensorView<'_>| (view.dtype(), view.shape().to_vec(), view.data().to_vec());
    let mut draft = Draft {
        metadata: SafeTensors::read_metadata(&bytes).unwrap().1.metadata().clone().unwrap(),
        tensors: file.iter().map(|(name, view)| (name.to_owned(), own(view))).collect(),
    };
    edit(&mut draft);
    let views = draft.tensors.iter().map(|(name, (dtype, shape, data))| {
        (name, TensorView::new(*dtype, shape.clone(), data).unwrap())
    });
    let folder = tempfile::tempdir().unwrap();
    let edited = safetensors::serialize(views, Some(draft.metadata.clone())).unwrap();
    fs::write(folder.path().join("edited.safetensors"), edited).unwrap();
    fs::write(folder.path().join("intact.safetensors"), &bytes).unwrap();

    let (succeeded, output) = replay(folder.path());
    assert!(!succeeded && output.ends_with("\n1 passed, 1 failed\n"), "{output}");
    assert!(output.contains(message), "{output}");
}

const DIAMOND: &str = "models/diamond_234";

#[test]
fn an_unknown_kind_fails() {
    fails_after(DIAMOND, "unknown kind `square`", |case| {
        case.metadata.insert("kind".to_owned(), "square".to_owned());
    });
}

#[test]
fn a_value_that_only_f64_can_tell_from_the_right_one_fails() {
    fails_after(DIAMOND, "f64: `loss` differs in 1 of 1 values", |case| {
        let bytes = case.bytes("expect.loss");
        let loss = f64::from_le_bytes(bytes[..].try_into().unwrap());
        *bytes = (loss + 1e-8).to_le_bytes().to_vec();
    });
}

#[test]
fn an_expected_nan_is_not_matched_by_a_number() {
    fails_after(DIAMOND, "f32: `loss` differs", |case| {
        *case.bytes("expect.loss") = f64::NAN.to_le_bytes().to_vec();
    });
}

#[test]
fn an_unchecked_tensor_fails() {
    fails_after(DIAMOND, "`extra` is expected, but was not computed", |case| {
        case.tensors.insert("expect.extra".to_owned(), case.tensors["expect.y"].clone());
    });
}

#[test]
fn an_unexpected_gradient_fails() {
    fails_after(DIAMOND, "`grad.param.layer3.bias` was computed, but is not expected", |case| {
        case.tensors.remove("expect.grad.param.layer3.bias");
    });
}

#[test]
fn another_order_of_layers_fails() {
    fails_after(DIAMOND, "`hook_order` (hooks) is", |case| {
        case.bytes("expect.hook_order").rotate_left(2 * size_of::<i64>());
    });
}

#[test]
fn a_panic_fails_one_case_only() {
    fails_after(DIAMOND, "the case has no `input.target`", |case| {
        case.tensors.remove("input.target");
    });
}

#[test]
fn an_unreadable_file_an_empty_folder_and_a_missing_one_fail() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(replay(folder.path()), (false, "0 passed, 0 failed\n".to_owned()));
    fs::write(folder.path().join("cut.safetensors"), b"\x10\0\0\0\0\0\0\0{").unwrap();
    for path in [folder.path(), &folder.path().join("missing")] {
        let (succeeded, output) = replay(path);
        assert!(!succeeded && output.ends_with("\n0 passed, 1 failed\n"), "{output}");
    }
}
