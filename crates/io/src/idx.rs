//! The IDX format of MNIST and its relatives.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use gradwright_autodiff::{DType, Tensor};

use crate::Error;
use crate::error::{Fault, invalid};
use crate::format::decode;
use crate::stream::{read_elements, read_exactly};

/// Reads an IDX file of any element type, gzipped or not, whatever its name.
///
/// The values are converted to `dtype` but not scaled, so MNIST's pixels run from 0 to 255. A file
/// of floats can be read only as floats. More than 10⁹ elements are refused.
pub fn read_idx(path: impl AsRef<Path>, dtype: DType) -> Result<Tensor, Error> {
    let path = path.as_ref();
    open(path).and_then(|mut input| parse(&mut *input, dtype)).map_err(|fault| fault.at(path))
}

fn open(path: &Path) -> Result<Box<dyn Read>, Fault> {
    let mut file = BufReader::new(File::open(path)?);
    Ok(match file.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(file)),
        _ => Box::new(file),
    })
}

fn parse(input: &mut dyn Read, dtype: DType) -> Result<Tensor, Fault> {
    let magic = read_exactly(input, 4, "the header")?;
    let [0, 0, code @ (0x08 | 0x09 | 0x0b..=0x0e), rank] = magic[..] else {
        return Err(invalid!("not an IDX file: it starts with the bytes {magic:02x?}"));
    };
    let width = match code {
        0x08 | 0x09 => 1,
        0x0b => 2,
        0x0c | 0x0d => 4,
        _ => 8,
    };
    if code >= 0x0d && !dtype.is_float() {
        return Err(invalid!("the file holds floats, where {dtype} is needed"));
    }
    let sizes = read_exactly(input, 4 * usize::from(rank), "the header")?;
    let shape: Vec<_> =
        sizes.as_chunks().0.iter().map(|&s| u32::from_be_bytes(s) as usize).collect();
    let bytes = read_elements(input, &shape, width)?;
    let values = match code {
        0x08 => decode(&bytes, &shape, |[byte]| f32::from(byte)),
        0x09 => decode(&bytes, &shape, |b| f32::from(i8::from_be_bytes(b))),
        0x0b => decode(&bytes, &shape, |b| f32::from(i16::from_be_bytes(b))),
        0x0c => decode(&bytes, &shape, |b| i64::from(i32::from_be_bytes(b))),
        0x0d => decode(&bytes, &shape, f32::from_be_bytes),
        _ => decode(&bytes, &shape, f64::from_be_bytes),
    };
    Ok(values.to_dtype(dtype))
}
