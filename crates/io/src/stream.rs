//! Reading an array from a stream that may be compressed, cut short or lying about its size.

use std::io::{self, Read};

use crate::error::{Fault, invalid};
use crate::format::element_count;

/// The most elements in one data file. A few megabytes can unpack to far more than any memory.
const MAX_ELEMENTS: usize = 1_000_000_000;

/// The number of elements of `shape`, if the file may hold them after `earlier` others.
pub(crate) fn allowed_count(shape: &[usize], earlier: usize) -> Result<usize, Fault> {
    element_count(shape).filter(|count| count + earlier <= MAX_ELEMENTS).ok_or_else(|| {
        invalid!("the shape {shape:?} takes the file past its limit of {MAX_ELEMENTS} elements")
    })
}

/// The bytes of an array, which must be all that is left.
pub(crate) fn read_elements(
    input: &mut dyn Read,
    shape: &[usize],
    width: usize,
) -> Result<Vec<u8>, Fault> {
    let bytes = read_exactly(input, allowed_count(shape, 0)? * width, &format!("shape {shape:?}"))?;
    // Reading to the end also makes a decompressor verify its checksum.
    if !read_up_to(input, 1)?.is_empty() {
        return Err(invalid!("corrupt: there is more data than its shape {shape:?} needs"));
    }
    Ok(bytes)
}

pub(crate) fn read_exactly(
    input: &mut dyn Read,
    length: usize,
    what: &str,
) -> Result<Vec<u8>, Fault> {
    let bytes = read_up_to(input, length)?;
    match bytes.len() {
        found if found == length => Ok(bytes),
        found => Err(invalid!("truncated: {what} needs {length} bytes, and {found} are there")),
    }
}

/// The buffer grows with the data, so a header's claim alone allocates nothing.
fn read_up_to(input: &mut dyn Read, length: usize) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    match input.take(length as u64).read_to_end(&mut bytes) {
        Ok(_) => Ok(bytes),
        Err(error) => Err(match error.kind() {
            io::ErrorKind::UnexpectedEof => invalid!("truncated: the compressed data ends early"),
            io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => invalid!("{error}"),
            _ => error.into(),
        }),
    }
}
