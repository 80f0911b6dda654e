//! Weights from `torch.save`. The reader knows the few calls that rebuild a tensor, and runs none.

use std::path::Path;

use gradwright::__internal::tensor::{bytes_mut, placed_on, try_blank};
use gradwright::{DType, Tensor};
use pytorch_reader::{DType as Stored, PytorchReader};

use crate::Error;

/// Floats keep their dtype. The tensors are put where constructors put theirs.
pub(crate) fn read(path: &Path) -> Result<Vec<(String, Tensor)>, Error> {
    let invalid = |why| Error::invalid(path.display(), why);
    let reader = PytorchReader::new(path).map_err(|error| invalid(error.to_string()))?;
    let all = reader.into_tensors().into_iter();
    all.map(|(name, stored)| Ok((name, tensor(&stored).map_err(invalid)?.to(placed_on()))))
        .collect()
}

fn tensor(stored: &pytorch_reader::Tensor) -> Result<Tensor, String> {
    let (name, shape) = (&stored.name, stored.shape());
    let bytes = stored.read().map_err(|error| error.to_string())?;
    let dtype = match stored.dtype() {
        Stored::F64 => DType::F64,
        Stored::F32 => DType::F32,
        Stored::F16 => DType::F16,
        Stored::BF16 => DType::BF16,
        Stored::I64 => DType::I64,
        // Older files hold their attention masks.
        Stored::Bool | Stored::U8 => return Ok(Tensor::from_vec(bytes, shape)),
        other => return Err(format!("{name:?} has type {other:?}, which no model here takes")),
    };
    let mut tensor = try_blank(dtype, shape).ok_or(format!("not enough memory for {name:?}"))?;
    bytes_mut(&mut tensor).copy_from_slice(&bytes);
    Ok(tensor)
}
