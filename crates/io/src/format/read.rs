//! Opening a safetensors file, trusting nothing in it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use safetensors::tensor::Metadata;

use super::checksum::{self, Checksummed, HEADER_KEY, TENSORS_KEY};
use super::source::{Opened, StoredTensor};
use super::{Contents, MAX_HEADER_BYTES, TensorSource, VERSION, VERSION_KEY};
use crate::Error;
use crate::elements::{Encoding, element_count};
use crate::error::{Fault, brief, invalid, shape_text};
use crate::stream::read_exactly;

impl Contents {
    /// Reads and checks the header. The tensors stay in the file, unchecked until
    /// [`verify`](Self::verify).
    pub fn open(path: &Path) -> Result<Self, Error> {
        open(path).map_err(|fault| fault.at(path))
    }
}

fn open(path: &Path) -> Result<Contents, Fault> {
    let mut file = File::open(path)?;
    let header = read_header(&mut file)?;
    let data_start = file.stream_position()?;
    let opened = Arc::new(Opened { path: path.to_owned(), file: Mutex::new(file) });
    let mut tensors = Vec::new();
    for name in header.offset_keys() {
        let info = header.info(&name).expect("the header listed this name");
        element_count(&info.shape).ok_or_else(|| {
            invalid!("`{}` claims the huge shape {}", brief(&name), shape_text(&info.shape))
        })?;
        let (start, end) = info.data_offsets;
        tensors.push(Arc::new(StoredTensor {
            opened: opened.clone(),
            name,
            encoding: Encoding::little_endian(info.dtype),
            shape: info.shape.clone(),
            start: data_start + start as u64,
            length: (end - start) as u64,
            crc: OnceLock::new(),
        }));
    }
    let metadata =
        header.metadata().iter().flatten().map(|(k, v)| (k.clone(), v.clone())).collect();
    check_metadata(&metadata, &tensors)?;
    let sources = tensors.iter().map(|t| (t.name.clone(), TensorSource::File(t.clone()))).collect();
    let claim = metadata.get(TENSORS_KEY).cloned();
    let claim = claim.map(|checksum| Checksummed { path: path.to_owned(), checksum, tensors });
    let checksummed = Vec::from_iter(claim);
    Ok(Contents { tensors: sources, metadata, checksummed, ..Contents::default() })
}

fn check_metadata(
    metadata: &BTreeMap<String, String>,
    tensors: &[Arc<StoredTensor>],
) -> Result<(), Fault> {
    let version = metadata.get(VERSION_KEY).map(|text| parse_version(text)).transpose()?;
    let types = tensors.iter().map(|t| (&t.name[..], t.encoding.stored));
    let intact = match metadata.get(HEADER_KEY) {
        Some(expected) => *expected == checksum::of_header(metadata, types.collect()),
        // From version 2 on, a checkpoint has both checksums or neither.
        None => version < Some(2) || !metadata.contains_key(TENSORS_KEY),
    };
    if intact { Ok(()) } else { Err(checksum::corrupt("the notes, names or types")) }
}

/// Reads the header, and checks that the rest of the file is exactly what it describes.
fn read_header(file: &mut File) -> Result<Metadata, Fault> {
    let size = file.metadata()?.len();
    let Some(rest) = size.checked_sub(8) else {
        return Err(invalid!("truncated: {size} bytes cannot be a safetensors file"));
    };
    let mut start = [0; 8];
    file.read_exact(&mut start)?;
    let length = u64::from_le_bytes(start);
    if length > MAX_HEADER_BYTES as u64 {
        return Err(invalid!("not a safetensors file: {}", guess_kind(&start)));
    }
    let Some(present) = rest.checked_sub(length) else {
        return Err(invalid!("truncated: the header needs {length} bytes, and {rest} are there"));
    };
    let json = read_exactly(file, length as usize, "the header")?;
    let header: Metadata = serde_json::from_slice(&json)
        .map_err(|error| invalid!("corrupt safetensors header: {}", brief(&error.to_string())))?;
    let claimed = header.data_len() as u64;
    if claimed != present {
        let verdict = if claimed > present { "truncated or corrupt" } else { "corrupt" };
        return Err(invalid!(
            "{verdict}: the header describes {claimed} bytes of tensors, and {present} are there"
        ));
    }
    Ok(header)
}

/// Recognises the files that people most often have in place of a safetensors one.
fn guess_kind(start: &[u8; 8]) -> String {
    match start {
        [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => {
            "it looks like one from `torch.save`; use `safetensors.torch.save_file`".into()
        }
        b"version " => "it looks like a Git LFS pointer; fetch it with `git lfs pull`".into(),
        [0x1f, 0x8b, ..] => "it looks gzipped; unpack it first".into(),
        _ => format!("it claims a header of {} bytes", u64::from_le_bytes(*start)),
    }
}

fn parse_version(text: &str) -> Result<u64, Fault> {
    match text.parse() {
        Ok(version @ 1..=VERSION) => Ok(version),
        Ok(version) if version > VERSION => Err(Fault::NewerVersion(version)),
        _ => Err(invalid!("corrupt: `{}` is not a format version", brief(text))),
    }
}
