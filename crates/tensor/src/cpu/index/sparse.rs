//! A sparse matrix times a dense one, a row of the result at a time.

use std::ops::Range;

use super::{AHEAD, FEW_TERMS, prefetch_slice};
use crate::Tensor;
use crate::copy::packed_as;
use crate::cpu::real::Real;
use crate::cpu::reduce::rows::{share, values};
use crate::dtype::with_float;
use crate::ops::sparse::ByRow;

/// `entries` holds the matrix's values in the order in which they were given.
#[track_caller]
pub(crate) fn sparse_product(matrix: &ByRow, entries: &Tensor, dense: &Tensor) -> Tensor {
    let (dtype, rows, width) =
        (dense.dtype().computed(), matrix.starts.len() - 1, dense.shape()[1]);
    let (entries, dense) = (matrix.sorted(entries), packed_as(dense, dtype));
    let mut out = Tensor::stale(dtype, &[rows, width]);
    if width > 0 {
        with_float!(dtype, T => multiply::<T>(out.data_mut(), matrix, values(&entries), values(&dense), width));
    }
    out
}

fn multiply<T: Real>(out: &mut [T], matrix: &ByRow, entries: &[T], dense: &[T], width: usize) {
    let ByRow { starts, columns, .. } = matrix;
    share(
        out,
        starts.len() - 1,
        (entries.len() + starts.len()) * width,
        #[inline(always)]
        |rows, out| {
            let (terms, mut totals) = (Terms { columns, factors: entries }, vec![0.0; width]);
            for (at, out) in rows.zip(out.chunks_exact_mut(width)) {
                let (first, end) = (starts[at], starts[at + 1]);
                if end - first <= FEW_TERMS {
                    terms.sum(out, first..end, dense);
                    continue;
                }
                for start in (first..end).step_by(FEW_TERMS) {
                    terms.sum(out, start..end.min(start + FEW_TERMS), dense);
                    totals.iter_mut().zip(&*out).for_each(|(total, sum)| *total += sum.to_f64());
                }
                for (out, total) in out.iter_mut().zip(&mut totals) {
                    *out = T::from_f64(std::mem::take(total));
                }
            }
        },
    );
}

/// The entries, in the order of their rows.
struct Terms<'a, T> {
    columns: &'a [i64],
    factors: &'a [T],
}

impl<T: Real> Terms<'_, T> {
    /// Sets `out` to the sum of `some` entries, each times its row of `dense`.
    #[inline(always)]
    fn sum(&self, out: &mut [T], some: Range<usize>, dense: &[T]) {
        let (width, mut first) = (out.len(), 0);
        for term in some.clone() {
            prefetch_slice(dense.as_ptr(), self.columns.get(term + 2 * AHEAD), width);
        }
        let (columns, factors) = (&self.columns[some.clone()], &self.factors[some]);
        while first < width {
            let (out, rows) = (&mut out[first..], (&dense[first.min(dense.len())..], width));
            first += match out.len() {
                64.. => block::<T, 64>(out, columns, factors, rows),
                16.. => block::<T, 16>(out, columns, factors, rows),
                4.. => block::<T, 4>(out, columns, factors, rows),
                _ => block::<T, 1>(out, columns, factors, rows),
            };
        }
    }
}

/// Sums `WIDTH` columns in registers, and returns how many.
#[inline(always)]
fn block<T: Real, const WIDTH: usize>(
    out: &mut [T],
    columns: &[i64],
    factors: &[T],
    (dense, stride): (&[T], usize),
) -> usize {
    let mut sums = [T::ZERO; WIDTH];
    for (&column, &factor) in columns.iter().zip(factors) {
        let from = &dense[column as usize * stride..][..WIDTH];
        for at in 0..WIDTH {
            sums[at] += factor * from[at];
        }
    }
    out[..WIDTH].copy_from_slice(&sums);
    WIDTH
}
