//! `cargo xtask codegen`: writes the mechanical source files and the op reference, and checks that
//! every op has a twin and a gradient check.

mod coverage;
mod emit;
mod ops;
mod reference;
mod source;
mod table;
#[cfg(test)]
mod tests;

use std::error::Error;
use std::fs;
use std::path::Path;

const METHODS: &str = "crates/tensor/src/ops/elementwise/generated.rs";
const TWINS: &str = "crates/autodiff/src/ops/elementwise/generated.rs";
const REFERENCE: &str = "docs/ops.md";

/// Brings the generated files under `root` up to date, or with `check` only compares them.
///
/// # Errors
/// One line for each stale file, op without a twin, and op without a gradient check.
pub fn run(root: &Path, check: bool) -> Result<(), Box<dyn Error>> {
    let mut faults = Vec::new();
    faults.extend(update(root, METHODS, &emit::methods(), check)?);
    faults.extend(update(root, TWINS, &emit::twins(), check)?);

    let ops = ops::find(root)?;
    faults.extend(update(root, REFERENCE, &reference::page(&ops), check)?);
    if check {
        let checked = coverage::names_in_gradient_checks(root)?;
        faults.extend(ops.iter().filter_map(|op| op.fault(&checked)));
    }
    if faults.is_empty() { Ok(()) } else { Err(faults.join("\n").into()) }
}

/// Writes `text` to the file if it differs, or with `check` returns that as a fault.
fn update(root: &Path, file: &str, text: &str, check: bool) -> Result<Option<String>, String> {
    let path = root.join(file);
    if fs::read_to_string(&path).is_ok_and(|old| old.replace("\r\n", "\n") == text) {
        return Ok(None);
    }
    if check {
        return Ok(Some(format!("{file} is out of date: run `cargo xtask codegen`")));
    }
    fs::create_dir_all(path.parent().unwrap_or(root))
        .and_then(|()| fs::write(&path, text))
        .map_err(|error| format!("cannot write {file}: {error}"))?;
    Ok(None)
}
