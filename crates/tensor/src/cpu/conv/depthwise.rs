//! Convolution in which each channel is its own group, with the channels as the vector.
//!
//! Sums stay in registers: over the taps of a pixel, or for the weight over the pixels of a row.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Geometry;
use super::images::{channels_last, stale_images, write_items};
use crate::Tensor;
use crate::cpu::matmul::{Factor, share, transpose};
use crate::cpu::simd::vectorized;
use crate::cpu::threads::{run_tasks, task_count};

/// How many pixels of a row are summed before their sum moves to `f64`.
const STRETCH: usize = 256;

pub(super) fn applies(geometry: &Geometry) -> bool {
    geometry.groups > 1 && geometry.group_channels() == (1, 1)
}

/// The offsets of the two factors of one product, along one axis.
type Term = [usize; 2];

/// Each `(input, tap, output)` along one axis that meet in a product.
fn meetings(geometry: &Geometry, axis: usize) -> impl Iterator<Item = [usize; 3]> {
    let (window, size) = (geometry.window, geometry.image[axis]);
    let pairs = (0..geometry.output_size()[axis])
        .flat_map(move |output| (0..window.size[axis]).map(move |tap| (tap, output)));
    pairs.filter_map(move |(tap, output)| {
        let reach = output * window.stride[axis] + tap * window.dilation[axis];
        let input = reach.checked_sub(window.padding[axis]).filter(|&input| input < size)?;
        Some([input, tap, output])
    })
}

/// For each axis and each position on the `written` side, the terms that are summed there. The sides
/// are the input, the taps and the output, and a term holds the other two in that order.
fn terms(geometry: &Geometry, written: usize) -> [Vec<Vec<Term>>; 2] {
    let sizes = [geometry.image, geometry.window.size, geometry.output_size()];
    let read = [[1, 2], [0, 2], [0, 1]][written];
    [0, 1].map(|axis| {
        let step = |side: usize| geometry.groups * if axis == 0 { sizes[side][1] } else { 1 };
        let mut lists = vec![Vec::new(); sizes[written][axis]];
        for meeting in meetings(geometry, axis) {
            lists[meeting[written]].push(read.map(|side| meeting[side] * step(side)));
        }
        lists
    })
}

/// Adds `a[i + k + channel] · b[j + l + channel]` to each channel's sum, for every `[i, j]` of `down`
/// and `[k, l]` of `across`. Without `start`, the sums are first 0.
#[inline(always)]
fn sum_products<T: Factor>(
    out: &mut [T],
    start: Option<&[T]>,
    factors: [&[T]; 2],
    terms: [&[Term]; 2],
) {
    let mut first = 0;
    while first < out.len() {
        first += match out.len() - first {
            64.. => block::<T, 64>(out, first, start, factors, terms),
            32.. => block::<T, 32>(out, first, start, factors, terms),
            16.. => block::<T, 16>(out, first, start, factors, terms),
            8.. => block::<T, 8>(out, first, start, factors, terms),
            _ => block::<T, 1>(out, first, start, factors, terms),
        };
    }
}

/// That for `WIDTH` channels from `first` on. Returns how many.
#[inline(always)]
fn block<T: Factor, const WIDTH: usize>(
    out: &mut [T],
    first: usize,
    start: Option<&[T]>,
    [a, b]: [&[T]; 2],
    [down, across]: [&[Term]; 2],
) -> usize {
    const FITS: &str = "the channels lie inside";
    let mut sums: [T; WIDTH] = match start {
        Some(start) => *start[first..].first_chunk().expect(FITS),
        None => [T::ZERO; WIDTH],
    };
    for &[i, j] in down {
        let (a, b) = (&a[first + i..], &b[first + j..]);
        for &[k, l] in across {
            let (a, b) = (&a[k..k + WIDTH], &b[l..l + WIDTH]);
            for channel in 0..WIDTH {
                sums[channel] += a[channel] * b[channel];
            }
        }
    }
    *out[first..].first_chunk_mut().expect(FITS) = sums;
    WIDTH
}

/// The elements of one input image and of one output image.
fn image_sizes(geometry: &Geometry) -> [usize; 2] {
    [geometry.image, geometry.output_size()].map(|[height, width]| height * width * geometry.groups)
}

/// The convolution, or with `is_adjoint` the gradient of its input. Only for the first, it also says if
/// the result is finite, and so all that it was computed from.
pub(super) fn apply<T: Factor>(
    geometry: &Geometry,
    is_adjoint: bool,
    x: &Tensor,
    weight: &[T],
    bias: Option<&[T]>,
) -> (Tensor, bool) {
    let (batch, channels, taps) = (x.shape()[0], geometry.groups, geometry.window.taps());
    let mut filters = vec![T::ZERO; taps * channels];
    transpose((weight, taps), (&mut filters, channels), channels, taps);
    let (x, sizes) = (channels_last::<T>(x), image_sizes(geometry));
    let [rows, columns] = terms(geometry, if is_adjoint { 0 } else { 2 });
    let (height, width, from_size) = (rows.len(), columns.len(), sizes[usize::from(is_adjoint)]);
    let mut out = stale_images(x.dtype(), [batch, channels, height, width]);
    let (work, is_finite) = (batch * sizes[1] * taps / 3, AtomicBool::new(!is_adjoint));
    write_items(out.data_mut::<T>(), (batch * height, width * channels), work, |first, lines| {
        vectorized(
            #[inline(always)]
            || {
                for (at, line) in (first..).zip(lines.chunks_exact_mut(width * channels)) {
                    let from = &x.data::<T>()[at / height * from_size..];
                    let factors = if is_adjoint { [&filters, from] } else { [from, &filters] };
                    for (pixel, across) in line.chunks_exact_mut(channels).zip(&columns) {
                        sum_products(pixel, bias, factors, [&rows[at % height], across]);
                    }
                    if !is_adjoint && !line.iter().fold(true, |all, value| all & value.is_finite())
                    {
                        is_finite.store(false, Relaxed);
                    }
                }
            },
        );
    });
    (out, is_finite.into_inner())
}

pub(super) fn weight_gradient<T: Factor>(
    geometry: &Geometry,
    grad: &Tensor,
    x: &Tensor,
    total: &mut [T],
    scale: f64,
    accumulate: bool,
) {
    let (batch, channels, taps) = (x.shape()[0], geometry.groups, geometry.window.taps());
    let (grad, x, sizes) = (channels_last::<T>(grad), channels_last::<T>(x), image_sizes(geometry));
    let ([rows, columns], tasks) = (terms(geometry, 1), task_count(grad.numel() * taps / 3));
    // A band of rows stays in the cache for all taps.
    let band = (STRETCH / geometry.output_size()[1].max(1)).max(1);
    let bands = rows.iter().map(|terms| terms.len().div_ceil(band)).max().unwrap_or(0);
    let mut shares = vec![vec![0.0; taps * channels]; tasks];
    run_tasks(shares.iter_mut().enumerate(), |(task, sums)| {
        let mut part = vec![T::ZERO; channels];
        vectorized(
            #[inline(always)]
            || {
                for at in share(batch * bands, 1, task, tasks) {
                    let factors =
                        [&x.data()[at / bands * sizes[0]..], &grad.data()[at / bands * sizes[1]..]];
                    for (tap, sums) in sums.chunks_exact_mut(channels).enumerate() {
                        let down = rows[tap / columns.len()].chunks(band).nth(at % bands);
                        for across in columns[tap % columns.len()].chunks(STRETCH) {
                            sum_products(
                                &mut part,
                                None,
                                factors,
                                [down.unwrap_or_default(), across],
                            );
                            for (sum, part) in sums.iter_mut().zip(&part) {
                                *sum += part.to_f64();
                            }
                        }
                    }
                }
            },
        );
    });
    for (at, total) in total[..channels * taps].iter_mut().enumerate() {
        let sum: f64 = shares.iter().map(|sums| sums[at % taps * channels + at / taps]).sum();
        *total = T::from_f64(scale * sum) + if accumulate { *total } else { T::ZERO };
    }
}
