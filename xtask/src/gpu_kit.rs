//! `cargo xtask gpu-kit`: a folder that needs a card and PyTorch, but no Rust and no network.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Result, root, run};

const PROGRAMS: [&str; 3] = ["gradwright-bench", "gradwright-nccl", "gradwright-reference"];
const LIMIT_MIB: f64 = 50.0;
/// All that a kit holds.
const ENTRIES: [&str; 4] = ["run", "bin", "cases", "peers"];
/// The comment in `run`, which tells a kit from other folders.
const TITLE: &str = "# Checks and times gradwright on this machine's card. See `run --help`.";

#[derive(clap::Args)]
pub struct Options {
    /// The folder to write. It must be new, empty, or an earlier kit.
    dir: PathBuf,
    /// Cargo's profile. A `dev` kit is quick to build, and its times mean nothing.
    #[arg(long, default_value = "release", value_parser = ["release", "dev"])]
    profile: String,
}

pub fn pack(Options { dir, profile }: &Options) -> Result {
    if !cfg!(target_os = "linux") {
        return Err("the kit needs Linux".into());
    }
    let name = dir.display();
    expect_replaceable(dir).map_err(|error| format!("{name}: {error}"))?;
    let programs = crate::programs(profile, &PROGRAMS)?;
    let bytes = write(dir, profile, &programs).map_err(|error| format!("{name}: {error}"))?;
    let mib = bytes as f64 / f64::from(1 << 20);
    if profile == "release" && mib >= LIMIT_MIB {
        return Err(format!("{name} takes {mib:.1} MiB, and must stay under {LIMIT_MIB}").into());
    }
    println!("{name} takes {mib:.1} MiB. Copy it to a machine with a card, and start `run` in it.");
    Ok(())
}

fn expect_replaceable(dir: &Path) -> Result {
    let is_kit = fs::read_to_string(dir.join("run")).is_ok_and(|script| script.contains(TITLE));
    if is_kit || !dir.exists() || fs::read_dir(dir)?.next().is_none() {
        Ok(())
    } else {
        Err("it holds files and is no kit; give a new or empty folder".into())
    }
}

/// Gives the bytes written.
fn write(dir: &Path, profile: &str, programs: &[PathBuf]) -> Result<u64> {
    let [script, bin, cases, peers] = ENTRIES.map(|entry| dir.join(entry));
    fs::create_dir_all(dir)?;
    let start = r#"exec "${PYTHON:-python3}" -B "$(dirname "$(readlink -f "$0")")/peers/kit.py""#;
    fs::write(&script, format!("#!/bin/sh\n{TITLE}\n{start} --profile={profile} \"$@\"\n"))?;
    run(Command::new("chmod").arg("+x").arg(script))?;
    for folder in [&bin, &cases, &peers].into_iter().filter(|folder| folder.exists()) {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir(&bin)?;
    let mut bytes = copy_files(&root().join("tests/reference/cases"), &cases, "safetensors")?
        + copy_files(&root().join("crates/bench/peers"), &peers, "py")?;
    for program in programs {
        let stripped = bin.join(program.file_name().ok_or("cargo named no program")?);
        run(Command::new("strip").arg("-o").arg(&stripped).arg(program))?;
        bytes += fs::metadata(stripped)?.len();
    }
    Ok(bytes)
}

/// Copies the files under `from` that have this extension, and gives their bytes.
fn copy_files(from: &Path, to: &Path, extension: &str) -> Result<u64> {
    let mut bytes = 0;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (original, copy) = (entry.path(), to.join(entry.file_name()));
        if original.is_dir() {
            bytes += copy_files(&original, &copy, extension)?;
        } else if original.extension().is_some_and(|found| found == extension) {
            fs::create_dir_all(to)?;
            bytes += fs::copy(original, copy)?;
        }
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kit_or_an_empty_folder_is_written_to() {
        let dir = tempfile::tempdir().unwrap();
        let dir = dir.path();
        assert!(expect_replaceable(dir).is_ok() && expect_replaceable(&dir.join("new")).is_ok());
        fs::write(dir.join("run"), "someone's own script").unwrap();
        assert!(expect_replaceable(dir).is_err() && expect_replaceable(&dir.join("run")).is_err());
    }

    #[test]
    fn packing_again_replaces_the_kit_and_keeps_other_files() {
        let dir = tempfile::tempdir().unwrap();
        let (stale, results) = (dir.path().join("peers/gone.py"), dir.path().join("results.md"));
        let bytes = write(dir.path(), "dev", &[]).unwrap();
        for file in [&stale, &results] {
            fs::write(file, "text").unwrap();
        }
        expect_replaceable(dir.path()).unwrap();
        assert_eq!(write(dir.path(), "dev", &[]).unwrap(), bytes);
        assert!(!stale.exists() && results.exists() && dir.path().join("peers/kit.py").exists());
    }
}
