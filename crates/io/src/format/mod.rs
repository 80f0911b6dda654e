//! Files of named tensors, in the safetensors format.

mod elements;
mod read;
mod write;

use std::collections::BTreeMap;
use std::path::Path;

use gradwright_autodiff::Tensor;

use crate::Error;
pub(crate) use elements::{decode, element_count};

/// The version of the training checkpoints that this release writes.
pub(crate) const VERSION: u64 = 1;
/// The metadata entry that marks a training checkpoint.
pub(crate) const VERSION_KEY: &str = "gradwright_format_version";
const CHECKSUM_KEY: &str = "gradwright_checksum";

/// All that a file holds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Contents {
    pub tensors: BTreeMap<String, Tensor>,
    pub metadata: BTreeMap<String, String>,
}

/// Every tensor of a safetensors file, sorted by name.
///
/// `f16` and `bf16` become `f32`, and all integers become `i64`.
pub fn read_tensors(path: impl AsRef<Path>) -> Result<Vec<(String, Tensor)>, Error> {
    Ok(Contents::read(path.as_ref())?.tensors.into_iter().collect())
}

/// Writes a safetensors file, atomically. Panics if two tensors have one name.
#[track_caller]
pub fn write_tensors(tensors: &[(String, Tensor)], path: impl AsRef<Path>) -> Result<(), Error> {
    let mut contents = Contents::default();
    contents.add("", tensors.iter().cloned());
    contents.write(path.as_ref())
}

impl Contents {
    #[track_caller]
    pub fn add(&mut self, prefix: &str, tensors: impl IntoIterator<Item = (String, Tensor)>) {
        for (name, tensor) in tensors {
            let name = format!("{prefix}{name}");
            assert!(name != "__metadata__", "safetensors reserves the name `{name}`");
            assert!(!self.tensors.contains_key(&name), "two tensors to save are named `{name}`");
            self.tensors.insert(name, tensor.detach());
        }
    }

    /// The tensors whose names start with `prefix`, without it.
    pub fn under(&self, prefix: &str) -> Vec<(String, Tensor)> {
        let all = self.tensors.iter();
        all.filter_map(|(name, t)| Some((name.strip_prefix(prefix)?.to_owned(), t.clone())))
            .collect()
    }

    /// Whether this is a training checkpoint.
    pub fn is_checkpoint(&self) -> bool {
        self.metadata.contains_key(VERSION_KEY)
    }
}

/// The sum of each tensor's CRC-32, which so does not depend on their order in the file.
#[derive(Default)]
struct Checksum(u32);

impl Checksum {
    fn add(&mut self, name: &str, shape: &[usize], bytes: &[u8]) {
        let mut crc = flate2::Crc::new();
        crc.update(name.as_bytes());
        shape.iter().for_each(|&size| crc.update(&(size as u64).to_le_bytes()));
        crc.update(bytes);
        self.0 = self.0.wrapping_add(crc.sum());
    }

    /// Always eight characters.
    fn text(&self) -> String {
        format!("{:08x}", self.0)
    }
}
