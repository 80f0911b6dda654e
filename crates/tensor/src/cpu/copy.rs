//! Copying between any strides and dtypes.

use half::bf16;

use super::simd::vectorized;
use super::strided::{MergedAxis, for_each_run, merged_axes, offsets_at, update};
use super::threads::{run_tasks, task_count};
use crate::dtype::{Raw, with_stored};
use crate::layout::memory_order;
use crate::shape::Dims;
use crate::{DType, Tensor};

/// The side of the square in which a transposing copy works: a cache line of `f32`s.
const BLOCK: usize = 16;

/// Overwrites the writable `target` with `source`, which has its shape.
pub(crate) fn copy_into(target: &mut Tensor, source: &Tensor) {
    let has_runs = |x: &Tensor| x.layout.is_row_major() || x.layout.strides.last() == Some(&1);
    let is_packed = target.layout.is_row_major() && has_runs(source) && source.numel() > 0;
    match (source.dtype(), target.dtype()) {
        (DType::BF16, DType::F32) if is_packed => return convert(target, source, widened),
        (DType::F32, DType::BF16) if is_packed => return convert(target, source, rounded),
        _ => {}
    }
    if target.dtype() != source.dtype() {
        return with_stored!(source.dtype(), A => with_stored!(target.dtype(), T => {
            update(target, source, |_: T, a: A| Raw::from_f64(a.to_f64()))
        }));
    }
    let to = &target.layout;
    if to.numel() == 0 {
        return;
    }
    let axes = merged_axes(&to.shape, [&to.strides, &source.layout.strides], memory_order(to));
    with_stored!(target.dtype(), T => copy_in_tasks::<T>(target.data_mut(), source.data(), &axes));
}

#[inline(always)]
pub(super) fn widened(x: bf16) -> f32 {
    f32::from_bits(u32::from(x.to_bits()) << 16)
}

/// `bf16::from_f32`, with no branch.
#[inline(always)]
fn rounded(x: f32) -> bf16 {
    let bits = x.to_bits();
    let nearest = bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16;
    bf16::from_bits(if x.is_nan() { bits >> 16 | 0x40 } else { nearest } as u16)
}

/// Mixed precision converts around most ops, so these two conversions have vectors and threads.
fn convert<A: Raw, B: Raw>(target: &mut Tensor, source: &Tensor, each: impl Fn(A) -> B + Sync) {
    let (count, from) = (source.numel(), &source.layout);
    let axes = merged_axes(&from.shape, [&from.strides], 0..from.shape.len());
    let run = axes.last().filter(|axis| axis.1 == [1]).map_or(1, |axis| axis.0);
    let share = count.div_ceil(task_count(count)).next_multiple_of(64);
    let parts = target.data_mut::<B>()[..count].chunks_mut(share).zip((0..).step_by(share));
    run_tasks(parts, |(mut rest, mut position): (&mut [B], usize)| {
        vectorized(
            #[inline(always)]
            || {
                while let Some(to) =
                    rest.split_off_mut(..rest.len().min(run - position % run).max(1))
                {
                    let from = &source.data::<A>()[offsets_at(&axes, position)[0]..];
                    position += to.len();
                    for (to, &from) in to.iter_mut().zip(from) {
                        *to = each(from);
                    }
                }
            },
        );
    });
}

/// Cuts the target's outermost axis among the threads.
fn copy_in_tasks<T: Raw>(target: &mut [T], source: &[T], axes: &[MergedAxis<2>]) {
    let Some(&(size, [to, from])) = axes.first() else {
        target[0] = source[0];
        return;
    };
    let share = size.div_ceil(task_count(axes.iter().map(|axis| axis.0).product()));
    let parts = target.chunks_mut(share * to).zip((0..size).step_by(share));
    run_tasks(parts, |(target, first)| {
        let mut axes = smallvec::SmallVec::<[_; 5]>::from_slice(axes);
        axes[0].0 = share.min(size - first);
        let source = &source[first * from..];
        let (columns, [to_step, from_step]) = axes[axes.len() - 1];
        match axes.iter().position(|axis| axis.1[1] == 1) {
            Some(along) if to_step == 1 && from_step > 1 => {
                axes.pop();
                let (rows, [row_stride, _]) = axes.remove(along);
                for plane in 0..axes.iter().map(|axis| axis.0).product() {
                    let [t, s] = offsets_at(&axes, plane);
                    transpose(&mut target[t..], row_stride, &source[s..], from_step, rows, columns);
                }
            }
            _ => copy_runs(target, source, &axes),
        }
    });
}

fn copy_runs<T: Raw>(target: &mut [T], source: &[T], axes: &[MergedAxis<2>]) {
    let shape: Dims = axes.iter().map(|axis| axis.0).collect();
    let [to, from] = [0, 1].map(|k| axes.iter().map(|a| a.1[k]).collect::<Dims>());
    for_each_run(&shape, [&to, &from], |[t, s], steps, length| match steps {
        [1, 1] => target[t..t + length].copy_from_slice(&source[s..s + length]),
        [1, 0] => target[t..t + length].fill(source[s]),
        [dt, ds] => (0..length).for_each(|i| target[t + i * dt] = source[s + i * ds]),
    });
}

/// `target[row · to + column] = source[column · from + row]`, a square at a time. Each cache line
/// is read or written whole, so strides that map to one cache set do no harm.
fn transpose<T: Raw>(
    target: &mut [T],
    to: usize,
    source: &[T],
    from: usize,
    rows: usize,
    columns: usize,
) {
    let mut square = [[T::from_f64(0.0); BLOCK]; BLOCK];
    for row in (0..rows).step_by(BLOCK) {
        for column in (0..columns).step_by(BLOCK) {
            let (height, width) = (BLOCK.min(rows - row), BLOCK.min(columns - column));
            let target = &mut target[row * to + column..];
            let source = &source[column * from + row..];
            if height == BLOCK && width == BLOCK {
                for (j, line) in square.iter_mut().enumerate() {
                    line.copy_from_slice(&source[j * from..][..BLOCK]);
                }
                for i in 0..BLOCK {
                    let line = target[i * to..][..BLOCK].iter_mut().zip(&square);
                    line.for_each(|(slot, line)| *slot = line[i]);
                }
            } else {
                for i in 0..height {
                    let line = target[i * to..][..width].iter_mut().enumerate();
                    line.for_each(|(j, slot)| *slot = source[j * from + i]);
                }
            }
        }
    }
}
