//! Tensors to bytes and back.

use gradwright_autodiff::{DType, Element, Tensor};
use half::{bf16, f16};
use safetensors::Dtype;

/// The number of elements, unless a tensor of this shape could not exist even when it is empty.
pub(crate) fn element_count(shape: &[usize]) -> Option<usize> {
    shape
        .iter()
        .try_fold(8isize, |bytes, &size| bytes.checked_mul(size.max(1).try_into().ok()?))?;
    Some(shape.iter().product())
}

/// A tensor from elements of `N` bytes each.
pub(crate) fn decode<const N: usize, T: Element>(
    bytes: &[u8],
    shape: &[usize],
    element: impl Fn([u8; N]) -> T,
) -> Tensor {
    Tensor::from_vec(bytes.as_chunks().0.iter().map(|&bytes| element(bytes)).collect(), shape)
}

/// The tensor, if its type is one that gradwright can hold without loss.
pub(super) fn from_bytes(dtype: Dtype, shape: &[usize], bytes: &[u8]) -> Option<Tensor> {
    Some(match dtype {
        Dtype::F64 => decode(bytes, shape, f64::from_le_bytes),
        Dtype::F32 => decode(bytes, shape, f32::from_le_bytes),
        Dtype::F16 => decode(bytes, shape, |b| f16::from_le_bytes(b).to_f32()),
        Dtype::BF16 => decode(bytes, shape, |b| bf16::from_le_bytes(b).to_f32()),
        Dtype::I64 => decode(bytes, shape, i64::from_le_bytes),
        Dtype::I32 => decode(bytes, shape, |b| i64::from(i32::from_le_bytes(b))),
        Dtype::U32 => decode(bytes, shape, |b| i64::from(u32::from_le_bytes(b))),
        Dtype::I16 => decode(bytes, shape, |b| i64::from(i16::from_le_bytes(b))),
        Dtype::U16 => decode(bytes, shape, |b| i64::from(u16::from_le_bytes(b))),
        Dtype::I8 => decode(bytes, shape, |b| i64::from(i8::from_le_bytes(b))),
        Dtype::U8 => decode(bytes, shape, |[b]| i64::from(b)),
        Dtype::BOOL => decode(bytes, shape, |[b]| b != 0),
        _ => return None,
    })
}

pub(super) fn stored_type(tensor: &Tensor) -> Dtype {
    match tensor.dtype() {
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
        DType::I64 => Dtype::I64,
        DType::Bool => Dtype::BOOL,
        other => unreachable!("{other} has no stored form"),
    }
}

/// The elements in row-major order, whatever the tensor's strides.
pub(super) fn to_bytes(tensor: &Tensor) -> Vec<u8> {
    fn encode<const N: usize, T: Element>(
        tensor: &Tensor,
        bytes: impl Fn(T) -> [u8; N],
    ) -> Vec<u8> {
        tensor.to_vec().into_iter().map(bytes).collect::<Vec<_>>().into_flattened()
    }
    match stored_type(tensor) {
        Dtype::F32 => encode(tensor, f32::to_le_bytes),
        Dtype::F64 => encode(tensor, f64::to_le_bytes),
        Dtype::I64 => encode(tensor, i64::to_le_bytes),
        _ => encode(tensor, |value: bool| [value.into()]),
    }
}
