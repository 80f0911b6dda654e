//! Writing a safetensors file.
//!
//! The `safetensors` crate's writer does not sync, and orders metadata by a random hash, so equal
//! weights would give unequal files.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

use gradwright_autodiff::Tensor;
use serde_json::{Map, json};

use super::elements::{stored_type, to_bytes};
use super::{CHECKSUM_KEY, Checksum, Contents};
use crate::{Error, atomic};

impl Contents {
    pub fn write(&self, path: &Path) -> Result<(), Error> {
        atomic::replace(path, |file| self.write_to(file))
            .map_err(|cause| Error::Write { path: path.to_owned(), cause })
    }

    fn write_to(&self, file: &File) -> io::Result<()> {
        // The widest elements go first, so that every tensor is aligned.
        let mut tensors: Vec<_> = self.tensors.iter().collect();
        tensors.sort_by_key(|(_, tensor)| Reverse(stored_type(tensor).bitsize()));

        let mut out = BufWriter::new(file);
        let mut checksum = Checksum::default();
        out.write_all(&self.header(&tensors, &checksum))?;
        for (name, tensor) in &tensors {
            let bytes = to_bytes(tensor);
            checksum.add(name, tensor.shape(), &bytes);
            out.write_all(&bytes)?;
        }
        // The checksum is known only now. Its text has a fixed length, so the header still fits.
        out.rewind()?;
        out.write_all(&self.header(&tensors, &checksum))?;
        out.flush()
    }

    fn header(&self, tensors: &[(&String, &Tensor)], checksum: &Checksum) -> Vec<u8> {
        let mut metadata = self.metadata.clone();
        metadata.insert(CHECKSUM_KEY.into(), checksum.text());
        // Hugging Face's loaders ask for this entry.
        metadata.insert("format".into(), "pt".into());
        let mut entries = Map::from_iter([("__metadata__".into(), json!(metadata))]);
        let mut start = 0;
        for &(name, tensor) in tensors {
            let (dtype, shape) = (stored_type(tensor), tensor.shape());
            let end = start + tensor.numel() * dtype.bitsize() / 8;
            let entry = json!({ "dtype": dtype, "shape": shape, "data_offsets": [start, end] });
            entries.insert(name.clone(), entry);
            start = end;
        }
        let mut json = json!(entries).to_string().into_bytes();
        json.resize(json.len().next_multiple_of(8), b' ');
        [&(json.len() as u64).to_le_bytes()[..], &json].concat()
    }
}
