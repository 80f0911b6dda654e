//! `cargo xtask fuzz`: writes random graph programs, compiles them and checks their gradients.

mod generator;

use std::path::PathBuf;
use std::process::Command;

use crate::{Result, root};

/// Programs in one source file. It bounds the compiler's memory.
const BATCH: usize = 25;

#[derive(clap::Args)]
pub struct Options {
    /// How many programs to check.
    #[arg(long, default_value_t = 200)]
    programs: u64,
    /// The seed of the first program; the others count up from it.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How deep their statements nest.
    #[arg(long, default_value_t = 3)]
    depth: usize,
}

pub fn run(options: &Options) -> Result {
    let library = build_library()?;
    let dependencies = library.parent().ok_or("the library has no folder")?;
    // Runs from other seeds may go on beside this one.
    let folder = dependencies.with_file_name("fuzz").join(options.seed.to_string());
    std::fs::create_dir_all(&folder)?;
    let seeds: Vec<u64> = (0..options.programs).map(|i| options.seed.wrapping_add(i)).collect();
    for batch in seeds.chunks(BATCH) {
        let (source, program) = (folder.join("fuzz.rs"), folder.join("fuzz-programs"));
        let mut text = include_str!("harness.rs.in").to_owned();
        text.extend(batch.iter().map(|&seed| generator::program(seed, options.depth)));
        let checks: String = batch.iter().map(|seed| format!("check!(program_{seed});")).collect();
        text.push_str(&format!("fn main() {{ {checks} }}"));
        std::fs::write(&source, prettyplease::unparse(&syn::parse_file(&text)?))?;

        let mut rustc = Command::new("rustc");
        rustc.current_dir(root()).arg(&source).args(["--edition", "2024", "-o"]).arg(&program);
        rustc.arg("--extern").arg(format!("gradwright={}", library.display()));
        crate::run(rustc.arg("-L").arg(dependencies))
            .and_then(|()| crate::run(&mut Command::new(&program)))
            .map_err(|error| format!("{error}; the programs are in {}", source.display()))?;
    }
    std::fs::remove_dir_all(folder)?;
    println!("{} programs agree with finite differences", options.programs);
    Ok(())
}

/// Builds the facade crate, by way of a program that uses it, and returns its path.
fn build_library() -> Result<PathBuf> {
    let built = crate::build("dev", &["gradwright-reference"])?.into_iter().find(|message| {
        message["target"]["name"] == "gradwright" && message["filenames"].is_array()
    });
    let path = built.and_then(|message| message["filenames"][0].as_str().map(PathBuf::from));
    path.ok_or_else(|| "gradwright did not build".into())
}
