//! NumPy's `.npy` and `.npz` files.

mod archive;
mod elements;
mod header;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use gradwright_autodiff::Tensor;

use crate::Error;
use crate::error::Fault;
use crate::stream::read_elements;
use header::Header;

/// Reads an array that `numpy.save` wrote, in either byte order and either memory order.
///
/// `float16` becomes `f32`, and all integers become `i64`. Arrays of objects, records, text, dates
/// or complex numbers are refused, as are more than 10⁹ elements.
///
/// ```no_run
/// # use gradwright_autodiff::DType;
/// let features = gradwright_io::read_npy("features.npy")?.to_dtype(DType::F32);
/// # Ok::<(), gradwright_io::Error>(())
/// ```
pub fn read_npy(path: impl AsRef<Path>) -> Result<Tensor, Error> {
    let path = path.as_ref();
    let read = || read_array(&mut File::open(path)?);
    read().map_err(|fault| fault.at(path))
}

/// Every array that `numpy.savez` or `numpy.savez_compressed` wrote, sorted by name.
///
/// Each is read as by [`read_npy`], and the limit is on all of them together.
pub fn read_npz(path: impl AsRef<Path>) -> Result<Vec<(String, Tensor)>, Error> {
    let path = path.as_ref();
    archive::read(path).map_err(|fault| fault.at(path))
}

fn read_array(input: &mut dyn Read) -> Result<Tensor, Fault> {
    let Header { element, fortran_order, mut shape } = Header::read(input)?;
    let bytes = read_elements(input, &shape, element.width)?;
    if !fortran_order {
        return element.decode(bytes, &shape);
    }
    shape.reverse();
    let backwards: Vec<usize> = (0..shape.len()).rev().collect();
    Ok(element.decode(bytes, &shape)?.permute(&backwards[..]))
}
