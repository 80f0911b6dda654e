//! What moves tensors between ranks: a weighted sum in few passes, and access to raw bytes.

use super::copy::packed_as;
use super::simd::vectorized;
use super::threads::{run_tasks, task_count};
use crate::dtype::{with_float, with_raw};
use crate::{DType, Tensor};

/// The elements summed at a time, so that the partial sums stay in the first-level cache.
const BLOCK: usize = 2048;

/// The sum of float tensors of one shape and dtype, each times its weight, added in the order given.
///
/// Each input is read once and the result is written once. An element's bits do not depend on its
/// position, so a sum computed in pieces equals the sum computed whole.
pub fn weighted_sum(terms: &[(&Tensor, f64)]) -> Tensor {
    let (first, _) = terms[0];
    assert!(terms.iter().all(|(term, _)| term.shape() == first.shape()));
    let inputs: Vec<Tensor> = terms.iter().map(|(term, _)| packed(term)).collect();
    let mut out = Tensor::stale(first.dtype(), first.shape());
    let length = out.numel();
    let per_task = length.div_ceil(task_count(length * terms.len())).max(1);
    with_float!(out.dtype(), T => {
        let terms: Vec<(&[T], T)> =
            inputs.iter().zip(terms).map(|(x, (_, weight))| (x.data(), *weight as T)).collect();
        run_tasks(out.data_mut::<T>().chunks_mut(per_task).enumerate(), |(task, out)| {
            vectorized(
                #[inline(always)]
                || {
                    for (block, out) in out.chunks_mut(BLOCK).enumerate() {
                        let start = task * per_task + block * BLOCK;
                        let (x, weight) = terms[0];
                        out.iter_mut().zip(&x[start..]).for_each(|(sum, x)| *sum = x * weight);
                        for &(x, weight) in &terms[1..] {
                            out.iter_mut().zip(&x[start..]).for_each(|(sum, x)| *sum += x * weight);
                        }
                    }
                },
            );
        });
    });
    out
}

/// The values of `x` in row-major order, as a constant, copied only if need be.
pub fn packed(x: &Tensor) -> Tensor {
    packed_as(x, x.dtype())
}

/// A tensor with stale contents, to be overwritten through [`bytes_mut`].
pub fn blank(dtype: DType, shape: &[usize]) -> Tensor {
    Tensor::stale(dtype, shape)
}

/// The size of one element.
pub fn element_bytes(dtype: DType) -> usize {
    dtype.bytes()
}

/// The elements of a [`packed`] tensor.
pub fn bytes(x: &Tensor) -> &[u8] {
    assert!(x.layout.is_row_major());
    with_raw!(x.dtype(), T => bytemuck::cast_slice(&x.data::<T>()[..x.numel()]))
}

/// The elements of `x` in row-major order, all of which the caller must overwrite.
pub fn bytes_mut(x: &mut Tensor) -> &mut [u8] {
    if std::sync::Arc::get_mut(&mut x.storage).is_none() || !x.layout.is_row_major() {
        *x = Tensor::stale(x.dtype(), x.shape());
    }
    let length = x.numel();
    with_raw!(x.dtype(), T => bytemuck::cast_slice_mut(&mut x.data_mut::<T>()[..length]))
}
