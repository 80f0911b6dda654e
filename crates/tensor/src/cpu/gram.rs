//! Inner products of whole tensors, in `f64` so that no finite `f32` overflows.

use super::copy::packed_as;
use super::simd::vectorized;
use crate::Tensor;
use crate::dtype::{Raw, with_float};

/// Elements of each tensor that are widened at a time. All the blocks stay in the first cache.
const BLOCK: usize = 256;
const LANES: usize = 32;

/// The inner product of each pair of float tensors of one shape, as a row-major square.
pub fn gram(tensors: &[&Tensor]) -> Vec<f64> {
    let count = tensors.len();
    let packed: Vec<Tensor> = tensors.iter().map(|x| packed_as(x, x.dtype())).collect();
    let length = tensors.first().map_or(0, |x| x.numel());
    assert!(tensors.iter().all(|x| x.numel() == length));
    let mut products = vec![0.0; count * count];
    let mut blocks = vec![[0.0; BLOCK]; count];
    vectorized(
        #[inline(always)]
        || {
            for start in (0..length).step_by(BLOCK) {
                let end = length.min(start + BLOCK);
                for (block, x) in blocks.iter_mut().zip(&packed) {
                    with_float!(x.dtype(), T => widen(block, &x.data::<T>()[start..end]));
                }
                for i in 0..count {
                    for j in 0..=i {
                        products[i * count + j] += dot(&blocks[i], &blocks[j]);
                    }
                }
            }
        },
    );
    for i in 0..count {
        for j in 0..i {
            products[j * count + i] = products[i * count + j];
        }
    }
    products
}

#[inline(always)]
fn widen<T: Raw>(block: &mut [f64; BLOCK], values: &[T]) {
    for (wide, value) in block.iter_mut().zip(values) {
        *wide = value.to_f64();
    }
    block[values.len()..].fill(0.0);
}

#[inline(always)]
fn dot(a: &[f64; BLOCK], b: &[f64; BLOCK]) -> f64 {
    let mut sums = [0.0; LANES];
    for (a, b) in a.as_chunks::<LANES>().0.iter().zip(b.as_chunks::<LANES>().0) {
        for lane in 0..LANES {
            sums[lane] += a[lane] * b[lane];
        }
    }
    let mut width = LANES;
    while width > 1 {
        width /= 2;
        for lane in 0..width {
            sums[lane] += sums[lane + width];
        }
    }
    sums[0]
}
