//! The check on this workspace, and on small ones that each break one rule.

use std::fs;
use std::path::{Path, PathBuf};

use super::{METHODS, REFERENCE, run, table};

#[test]
fn the_generated_files_are_fresh_and_every_op_is_checked() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    run(&root, true).unwrap_or_else(|faults| panic!("{faults}"));
}

/// A workspace that holds only the table's ops, each with a gradient check.
struct Workspace(PathBuf);

impl Workspace {
    fn new(name: &str) -> Self {
        let folder = format!("gradwright-codegen-{}-{name}", std::process::id());
        let workspace = Self(std::env::temp_dir().join(folder));
        let calls: String = table::OPS.iter().map(|row| format!(".{}()", row.name)).collect();
        workspace.write("tests/ops/main.rs", &format!("#[test] fn t() {{ gradcheck(x{calls}); }}"));
        workspace
    }

    fn write(&self, file: &str, text: &str) {
        let path = self.0.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn faults(&self) -> String {
        run(&self.0, true).err().map(|faults| faults.to_string()).unwrap_or_default()
    }

    fn faults_once_generated(&self) -> String {
        run(&self.0, false).unwrap();
        self.faults()
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

#[test]
fn an_edited_file_is_reported_and_left_alone() {
    let workspace = Workspace::new("drift");
    assert_eq!(workspace.faults_once_generated(), "");
    for file in [METHODS, REFERENCE] {
        workspace.write(file, "// edited");
        assert!(workspace.faults().contains(&format!("{file} is out of date")));
        assert_eq!(fs::read_to_string(workspace.0.join(file)).unwrap(), "// edited");
        assert_eq!(workspace.faults_once_generated(), "");
    }
}

#[test]
fn a_new_op_needs_a_twin_and_then_a_gradient_check() {
    let workspace = Workspace::new("new-op");
    let plain =
        "impl Tensor {\n/// Is `|x|³`, see [`Self::abs`].\npub fn cube(&self) -> Tensor {} }";
    workspace.write("crates/tensor/src/ops/cube.rs", plain);
    assert!(workspace.faults_once_generated().starts_with("`Tensor::cube` has no twin"));

    let twin =
        |body| format!("impl Twins<'_> {{\n/// Rule.\npub fn __graph_cube(self) {{ {body} }} }}");
    workspace.write("crates/autodiff/src/ops/cube.rs", &twin("record_cut()"));
    assert_eq!(workspace.faults_once_generated(), "");

    workspace.write("crates/autodiff/src/ops/cube.rs", &twin("record()"));
    workspace.write("tests/ops/cube.rs", "#[test] fn values() { x.cube(); }");
    assert!(workspace.faults_once_generated().starts_with("`cube` has no gradient check"));

    let through_a_macro = "macro_rules! check { ($e:expr) => { gradcheck($e) } }
        #[test] fn gradient() { check!(x.cube()); }";
    workspace.write("tests/ops/cube.rs", through_a_macro);
    assert_eq!(workspace.faults_once_generated(), "");
    let page = fs::read_to_string(workspace.0.join(REFERENCE)).unwrap();
    assert!(page.contains("| `x.cube()` | Is `\\|x\\|³`, see `abs`. | Rule. |"), "{page}");
}
