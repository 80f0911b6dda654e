//! Reading a safetensors file one tensor at a time, trusting nothing in it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use safetensors::tensor::Metadata;

use super::elements::{element_count, from_bytes};
use super::{CHECKSUM_KEY, Checksum, Contents, VERSION, VERSION_KEY};
use crate::Error;
use crate::error::{Fault, invalid};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

impl Contents {
    pub fn read(path: &Path) -> Result<Self, Error> {
        read(path).map_err(|fault| fault.at(path))
    }
}

fn read(path: &Path) -> Result<Contents, Fault> {
    let mut file = File::open(path)?;
    let header = read_header(&mut file)?;
    let metadata =
        header.metadata().iter().flatten().map(|(k, v)| (k.clone(), v.clone())).collect();
    let mut contents = Contents { tensors: BTreeMap::new(), metadata };
    if contents.is_checkpoint() {
        check_version(&contents.metadata[VERSION_KEY])?;
    }

    let expected = contents.metadata.get(CHECKSUM_KEY);
    let (mut checksum, mut bytes) = (Checksum::default(), Vec::new());
    for name in header.offset_keys() {
        let info = header.info(&name).expect("the header listed this name");
        let (shown, shape, dtype) = (name.escape_debug(), &info.shape, info.dtype);
        element_count(shape)
            .ok_or_else(|| invalid!("`{shown}` claims the huge shape {shape:?}"))?;
        bytes.resize(info.data_offsets.1 - info.data_offsets.0, 0);
        file.read_exact(&mut bytes)?;
        if expected.is_some() {
            checksum.add(&name, shape, &bytes);
        }
        let tensor = from_bytes(dtype, shape, &bytes)
            .ok_or_else(|| invalid!("`{shown}` has type {dtype}, which gradwright cannot hold"))?;
        contents.tensors.insert(name, tensor);
    }
    if expected.is_some_and(|expected| *expected != checksum.text()) {
        return Err(invalid!(
            "corrupt: the tensors do not match the checksum (if you edited them, also remove the \
             `{CHECKSUM_KEY}` metadata)"
        ));
    }
    Ok(contents)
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
    if length > MAX_HEADER_BYTES {
        return Err(invalid!("not a safetensors file: {}", guess_kind(&start)));
    }
    let Some(present) = rest.checked_sub(length) else {
        return Err(invalid!("truncated: the header needs {length} bytes, and {rest} are there"));
    };
    let mut json = vec![0; length as usize];
    file.read_exact(&mut json)?;
    let header: Metadata = serde_json::from_slice(&json).map_err(|error| {
        invalid!("corrupt safetensors header: {}", error.to_string().replace(['\n', '\r'], " "))
    })?;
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

fn check_version(text: &str) -> Result<(), Fault> {
    match text.parse() {
        Ok(1..=VERSION) => Ok(()),
        Ok(version) if version > VERSION => Err(Fault::NewerVersion(version)),
        _ => Err(invalid!("corrupt: {text:?} is not a format version")),
    }
}
