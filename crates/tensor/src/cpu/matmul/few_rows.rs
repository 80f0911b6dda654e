//! A weight times a few rows, as in decoding. Memory sets the pace, so the weight is read once, in
//! the order and the dtype in which it lies.

use half::bf16;

use super::{Shared, prefetch, share};
use crate::copy::packed_as;
use crate::cpu::reduce::rows::values;
use crate::cpu::simd::vectorized;
use crate::cpu::threads::{run_tasks, task_count};
use crate::dtype::Raw;
use crate::shape::Dims;
use crate::{DType, Tensor};

const MOST_ROWS: usize = 4;
/// A smaller weight stays in the cache, where the general product is as quick.
const LEAST_WEIGHTS: usize = 1 << 15;
/// Sums are in `f32`, whose error grows with their length.
const MOST_TERMS: usize = 1 << 15;
const LANES: usize = 16;
/// How many lines of the weight are read side by side.
const LINES: usize = 4;
/// How far ahead of its use a weight is asked for.
const AHEAD_BYTES: usize = 2048;

trait Weight: Raw {
    fn widened(self) -> f32;
}

impl Weight for f32 {
    #[inline(always)]
    fn widened(self) -> f32 {
        self
    }
}

impl Weight for bf16 {
    #[inline(always)]
    fn widened(self) -> f32 {
        crate::cpu::copy::widened(self)
    }
}

/// Whether [`linear`] takes these.
pub(crate) fn applies(x: &Tensor, weight: &Tensor) -> bool {
    weight.numel() >= LEAST_WEIGHTS
        && matches!(weight.dtype(), DType::F32 | DType::BF16)
        && x.is_on_host()
        && (1..=MOST_ROWS * weight.shape()[1]).contains(&x.numel())
        && weight.shape()[1] <= MOST_TERMS
        && weight.layout.strides.contains(&1)
}

/// `x · weightᵀ + bias` in `f32`.
#[track_caller]
pub(crate) fn linear(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Tensor {
    let (outputs, mut shape) = (weight.shape()[0], Dims::from_slice(x.shape()));
    shape[x.rank() - 1] = outputs;
    let mut out = Tensor::stale(DType::F32, &shape);
    match bias.map(|bias| packed_as(bias, DType::F32)) {
        Some(bias) => (out.data_mut::<f32>().chunks_exact_mut(outputs))
            .for_each(|row| row.copy_from_slice(values(&bias))),
        None => out.data_mut::<f32>().fill(0.0),
    }
    let x = packed_as(x, DType::F32);
    match weight.dtype() {
        DType::F32 => add_products::<f32>(out.data_mut(), values(&x), weight),
        _ => add_products::<bf16>(out.data_mut(), values(&x), weight),
    }
    out
}

fn add_products<W: Weight>(out: &mut [f32], x: &[f32], weight: &Tensor) {
    let (&[outputs, inputs], &[down, across]) = (weight.shape(), &weight.layout.strides[..]) else {
        unreachable!("the rank was checked")
    };
    let (weight, results) = (weight.data::<W>(), Shared::new(out));
    let tasks = task_count(outputs * inputs);
    run_tasks(0..tasks, |task| {
        let own = share(outputs, LANES, task, tasks);
        // SAFETY: each task has its own columns, and holds one row of them at a time.
        let sums = |row: usize| unsafe { results.slice(row * outputs + own.start, own.len()) };
        let rows = || x.chunks_exact(inputs).enumerate();
        vectorized(
            #[inline(always)]
            || {
                if across == 1 {
                    // Lines far apart make long streams, which memory serves faster than short ones.
                    let apart = own.len().div_ceil(LINES);
                    for first in own.start..own.start + apart {
                        let lines = lines(weight, [first, apart, own.end], down, 0, inputs);
                        for (row, x) in rows() {
                            let sums = sums(row)[first - own.start..].iter_mut().step_by(apart);
                            sums.zip(dots(x, lines)).for_each(|(sum, dot)| *sum += dot);
                        }
                    }
                } else if !own.is_empty() {
                    for first in (0..inputs).step_by(LINES) {
                        let lines = lines(weight, [first, 1, inputs], across, own.start, own.len());
                        for (row, x) in rows() {
                            add_multiples(sums(row), &x[first..], lines);
                        }
                    }
                }
            },
        );
    });
}

/// `length` elements from `start` on, of lines `apart` from `first` on. One past the end repeats the last.
#[inline(always)]
fn lines<W>(
    weight: &[W],
    [first, apart, end]: [usize; 3],
    stride: usize,
    start: usize,
    length: usize,
) -> [&[W]; LINES] {
    std::array::from_fn(|line| {
        &weight[(first + line * apart).min(end - 1) * stride + start..][..length]
    })
}

/// The inner product of `x` with each line.
#[inline(always)]
fn dots<W: Weight>(x: &[f32], lines: [&[W]; LINES]) -> [f32; LINES] {
    let (chunks, rest) = x.as_chunks::<LANES>();
    let whole = lines.map(|line| &line.as_chunks::<LANES>().0[..chunks.len()]);
    let mut lanes = [[0.0; LANES]; LINES];
    for (at, x) in chunks.iter().enumerate() {
        for line in 0..LINES {
            let weights = &whole[line][at];
            prefetch(weights.as_ptr().wrapping_byte_add(AHEAD_BYTES));
            for lane in 0..LANES {
                lanes[line][lane] += x[lane] * weights[lane].widened();
            }
        }
    }
    // Through memory, or the compiler splits the loop's vectors to suit the halving below.
    let mut lanes = std::hint::black_box(lanes);
    let mut dots = [0.0; LINES];
    for line in 0..LINES {
        for half in [8, 4, 2, 1] {
            for lane in 0..half {
                lanes[line][lane] += lanes[line][lane + half];
            }
        }
        let last = rest.iter().zip(&lines[line][chunks.len() * LANES..]);
        dots[line] = last.fold(lanes[line][0], |sum, (x, weight)| sum + x * weight.widened());
    }
    dots
}

/// Adds each line times its element of `x`, which may end before the lines do.
#[inline(always)]
fn add_multiples<W: Weight>(sums: &mut [f32], x: &[f32], lines: [&[W]; LINES]) {
    let [a, b, c, d] = lines.map(|line| &line[..sums.len()]);
    if let &[p, q, r, s, ..] = x {
        for at in 0..sums.len() {
            sums[at] += (p * a[at].widened() + q * b[at].widened())
                + (r * c[at].widened() + s * d[at].widened());
        }
        return;
    }
    for (x, line) in x.iter().zip(lines) {
        sums.iter_mut().zip(line).for_each(|(sum, weight)| *sum += x * weight.widened());
    }
}
