//! Inner products of whole tensors, right for finite values of any magnitude.

use std::ops::Range;

use super::copy::packed_as;
use super::simd::vectorized;
use super::threads::{run_tasks, task_count};
use crate::dtype::{Raw, with_float};
use crate::{DType, Tensor};

/// Elements of each tensor that are multiplied at a time, from the first cache.
const BLOCK: usize = 512;
const LANES: usize = 32;
/// Squared norms in this range lost nothing to the limits of `f32`.
const SAFE_IN_F32: Range<f64> = 1e-20..1e30;

/// The inner product of each pair of float tensors of one shape, as a row-major square.
pub fn gram(tensors: &[&Tensor]) -> Vec<f64> {
    let count = tensors.len();
    assert!(tensors.iter().all(|x| x.numel() == tensors[0].numel()));
    let packed = |dtype| tensors.iter().map(|x| packed_as(x, dtype)).collect::<Vec<_>>();
    if tensors.iter().all(|x| x.dtype() == DType::F32) {
        let products = products(&packed(DType::F32));
        if (0..count).all(|i| SAFE_IN_F32.contains(&products[i * count + i])) {
            return products;
        }
    }
    products(&packed(DType::F64))
}

fn products(packed: &[Tensor]) -> Vec<f64> {
    let (count, Some(first)) = (packed.len(), packed.first()) else { return Vec::new() };
    let length = first.numel();
    let tasks = task_count(length * count);
    let share = length.div_ceil(tasks);
    let mut parts = vec![vec![0.0; count * count]; tasks];
    run_tasks(parts.iter_mut().enumerate(), |(task, part)| {
        let range = length.min(task * share)..length.min((task + 1) * share);
        with_float!(first.dtype(), T => {
            let rows: Vec<&[T]> = packed.iter().map(|x| &x.data()[range.clone()]).collect();
            vectorized(#[inline(always)] || add_lower_triangle(&rows, part));
        });
    });
    let entry = |at: usize| {
        let (i, j) = (at / count, at % count);
        parts.iter().map(|part| part[i.max(j) * count + i.min(j)]).sum()
    };
    (0..count * count).map(entry).collect()
}

trait Float: Raw + std::ops::Add<Output = Self> + std::ops::Mul<Output = Self> {}
impl Float for f32 {}
impl Float for f64 {}

/// Short runs are summed in the tensors' own precision, and the runs in `f64`.
#[inline(always)]
fn add_lower_triangle<T: Float>(rows: &[&[T]], products: &mut [f64]) {
    let length = rows[0].len();
    let mut totals = vec![[0.0; LANES]; rows.len() * (rows.len() + 1) / 2];
    for start in (0..length).step_by(BLOCK) {
        let block = start..length.min(start + BLOCK);
        let mut totals = totals.iter_mut();
        for i in 0..rows.len() {
            for (other, total) in rows[..=i].iter().zip(&mut totals) {
                add_products(&rows[i][block.clone()], &other[block.clone()], total);
            }
        }
    }
    let pairs = (0..rows.len()).flat_map(|i| (0..=i).map(move |j| i * rows.len() + j));
    pairs.zip(totals).for_each(|(at, total)| products[at] = total.iter().sum());
}

#[inline(always)]
fn add_products<T: Float>(a: &[T], b: &[T], total: &mut [f64; LANES]) {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [T::from_f64(0.0); LANES];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            sums[lane] = sums[lane] + a[lane] * b[lane];
        }
    }
    for lane in 0..LANES {
        total[lane] += sums[lane].to_f64();
    }
    for ((total, a), b) in total.iter_mut().zip(a_rest).zip(b_rest) {
        *total += a.to_f64() * b.to_f64();
    }
}
