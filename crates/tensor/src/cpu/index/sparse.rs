//! A sparse matrix times a dense one, a row of the result at a time.

use super::{AHEAD, FEW_TERMS, prefetch_slice};
use crate::Tensor;
use crate::copy::packed_as;
use crate::cpu::real::Real;
use crate::cpu::reduce::rows::{row, share, values};
use crate::dtype::with_float;
use crate::ops::sparse::ByRow;

/// How many columns are summed in registers at a time.
const BLOCK: usize = 64;

/// `entries` holds the matrix's values in the order in which they were given.
#[track_caller]
pub(crate) fn sparse_product(matrix: &ByRow, entries: &Tensor, dense: &Tensor) -> Tensor {
    let (dtype, rows, width) =
        (dense.dtype().computed(), matrix.starts.len() - 1, dense.shape()[1]);
    let (entries, dense) = (packed_as(entries, dtype), packed_as(dense, dtype));
    let mut out = Tensor::stale(dtype, &[rows, width]);
    if width > 0 {
        with_float!(dtype, T => multiply::<T>(out.data_mut(), matrix, values(&entries), values(&dense), width));
    }
    out
}

fn multiply<T: Real>(out: &mut [T], matrix: &ByRow, entries: &[T], dense: &[T], width: usize) {
    let ByRow { starts, columns, order } = matrix;
    share(
        out,
        starts.len() - 1,
        (entries.len() + starts.len()) * width,
        #[inline(always)]
        |rows, out| {
            let mut totals = vec![0.0; width];
            for (at, out) in rows.zip(out.chunks_exact_mut(width)) {
                let (first, end) = (starts[at], starts[at + 1]);
                let is_long = end - first > FEW_TERMS;
                for start in (first..end.max(first + 1)).step_by(FEW_TERMS) {
                    let terms = start..end.min(start + FEW_TERMS);
                    let (blocks, rest) = out.as_chunks_mut::<BLOCK>();
                    for (block, out) in blocks.iter_mut().enumerate() {
                        let mut sums = [T::ZERO; BLOCK];
                        for term in terms.clone() {
                            let part = &dense[block * BLOCK..];
                            let next = columns
                                .get(term + AHEAD)
                                .map(|&next| &part[next as usize * width..]);
                            prefetch_slice(next.unwrap_or(part).as_ptr(), Some(&0), BLOCK);
                            let from = &part[columns[term] as usize * width..][..BLOCK];
                            add_multiple(&mut sums, entries[order[term]], from);
                        }
                        *out = sums;
                    }
                    rest.fill(T::ZERO);
                    for term in terms.filter(|_| !width.is_multiple_of(BLOCK)) {
                        let part = &dense[width / BLOCK * BLOCK..];
                        let next =
                            columns.get(term + AHEAD).map(|&next| &part[next as usize * width..]);
                        prefetch_slice(next.unwrap_or(part).as_ptr(), Some(&0), rest.len());
                        let from = &row(dense, columns[term] as usize, width)[width - rest.len()..];
                        add_multiple(rest, entries[order[term]], from);
                    }
                    if is_long {
                        totals
                            .iter_mut()
                            .zip(&*out)
                            .for_each(|(total, sum)| *total += sum.to_f64());
                    }
                }
                if is_long {
                    for (out, total) in out.iter_mut().zip(&mut totals) {
                        *out = T::from_f64(std::mem::take(total));
                    }
                }
            }
        },
    );
}

#[inline(always)]
fn add_multiple<T: Real>(sums: &mut [T], factor: T, from: &[T]) {
    for (sum, &value) in sums.iter_mut().zip(from) {
        *sum += factor * value;
    }
}
