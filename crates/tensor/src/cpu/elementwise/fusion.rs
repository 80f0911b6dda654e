//! Running a fused function's program over tiles that stay in the first-level cache.

use smallvec::SmallVec;

use crate::cpu::real::Real;
use crate::cpu::simd::vectorized;
use crate::cpu::strided::{MergedAxis, merged_axes, offsets_at};
use crate::cpu::threads::{run_tasks, task_count};
use crate::dtype::with_float;
use crate::expr::Apply;
use crate::fusion::{Instruction, Program, Step, Values};
use crate::layout::memory_order;
use crate::{DType, Tensor};

/// A register of `f32` is a multiple of this long, so that no loop has a remainder.
const UNIT: usize = 64;
/// What all registers should take.
const CACHE_BYTES: usize = 28 << 10;
/// Below the first, to choose each step costs more than to miss that cache.
const TILES: [usize; 2] = [2 * UNIT, 16 * UNIT];

/// Overwrites the dense `targets`, which lie alike. What is `loaded` has their dtype, and broadcasts.
pub(crate) fn run_fused(
    program: &Program,
    values: &Values,
    loaded: &[&Tensor],
    targets: &mut [Tensor],
) {
    if targets[0].numel() > 0 {
        with_float!(targets[0].dtype(), T => run::<T>(program, values, loaded, targets));
    }
}

/// An input, with its steps along the targets' memory.
struct Source<'a, T> {
    data: &'a [T],
    /// Empty if it lies as they do.
    axes: SmallVec<[MergedAxis<1>; 5]>,
}

impl<T: Real> Source<'_, T> {
    fn read(&self, mut position: usize, mut tile: &mut [T]) {
        let Some(&(length, [step])) = self.axes.last() else {
            return tile.copy_from_slice(&self.data[position..][..tile.len()]);
        };
        while !tile.is_empty() {
            let count = tile.len().min(length - position % length);
            let run = tile.split_off_mut(..count).expect("there are as many");
            let from = &self.data[offsets_at(&self.axes, position)[0]..];
            match step {
                0 => run.fill(from[0]),
                1 => run.copy_from_slice(&from[..count]),
                _ => run.iter_mut().enumerate().for_each(|(at, slot)| *slot = from[at * step]),
            }
            position += count;
        }
    }
}

fn run<T: Real>(program: &Program, values: &Values, loaded: &[&Tensor], targets: &mut [Tensor]) {
    let (to, count) = (&targets[0].layout, targets[0].numel());
    let source = |x: &Tensor| match x.layout.shape == to.shape && x.layout.strides == to.strides {
        true => SmallVec::new(),
        false => {
            let spread = x.layout.broadcast(&to.shape).expect("it was checked");
            merged_axes(&to.shape, [&spread.strides], memory_order(to))
        }
    };
    let sources: SmallVec<[Source<'_, T>; 8]> =
        loaded.iter().map(|x| Source { data: x.data(), axes: source(x) }).collect();
    let tasks = task_count(count * program.steps.len().div_ceil(3));
    let share = count.div_ceil(tasks).next_multiple_of(UNIT);
    let mut rest: SmallVec<[&mut [T]; 4]> =
        targets.iter_mut().map(|target| &mut target.data_mut()[..count]).collect();
    if tasks == 1 {
        return run_part(program, values, &sources, 0, &mut rest);
    }
    let parts = (0..count).step_by(share).map(|first| {
        let cut = rest.iter_mut().flat_map(|rest| rest.split_off_mut(..share.min(count - first)));
        (first, cut.collect::<Vec<_>>())
    });
    run_tasks(parts, |(first, mut parts)| run_part(program, values, &sources, first, &mut parts));
}

/// Fills the part of each target that starts at element `first`.
fn run_part<T: Real>(
    program: &Program,
    values: &Values,
    sources: &[Source<'_, T>],
    first: usize,
    parts: &mut [&mut [T]],
) {
    let count = parts[0].len();
    let fitting = CACHE_BYTES / size_of::<T>() / program.registers / UNIT * UNIT;
    let tile = fitting.clamp(TILES[0], TILES[1]).min(count.next_multiple_of(UNIT));
    let mut room = Tensor::stale(T::DTYPE, &[program.registers * tile]);
    let registers = room.data_mut::<T>();
    for start in (0..count).step_by(tile) {
        let length = tile.min(count - start);
        let padded = if T::DTYPE == DType::F32 { length.next_multiple_of(UNIT) } else { length };
        for &Step { instruction, reads, write } in &program.steps {
            let (below, rest) = registers.split_at_mut(write * tile);
            let (out, above) = rest.split_at_mut(tile);
            match instruction {
                Instruction::Load(at) => {
                    sources[at].read(first + start, &mut out[..length]);
                    out[length..padded].fill(T::ONE);
                }
                Instruction::Number(at) if start == 0 => out.fill(T::from_f64(values.number(at))),
                Instruction::Number(_) => {}
                _ => {
                    let read = |at: usize| match at.checked_sub(write + 1) {
                        None => &below[at * tile..],
                        Some(at) => &above[at * tile..],
                    };
                    let operands = [read(reads[0]), read(reads[1]), read(reads[2])];
                    instruction.apply(values, Loop { out: &mut out[..padded], operands });
                }
            }
        }
        for (part, &register) in parts.iter_mut().zip(&program.stores) {
            part[start..][..length].copy_from_slice(&registers[register * tile..][..length]);
        }
    }
}

/// One step over a tile.
struct Loop<'a, T> {
    out: &'a mut [T],
    operands: [&'a [T]; 3],
}

impl<T: Real> Apply<T> for Loop<'_, T> {
    type Output = ();

    #[inline(always)]
    fn of(self, formula: impl Fn(T, T, T) -> T + Copy) {
        /// As arguments, the slices are known not to overlap.
        #[inline(always)]
        fn each<T: Copy>(out: &mut [T], a: &[T], b: &[T], c: &[T], formula: impl Fn(T, T, T) -> T) {
            let (a, b, c) = (&a[..out.len()], &b[..out.len()], &c[..out.len()]);
            for at in 0..out.len() {
                out[at] = formula(a[at], b[at], c[at]);
            }
        }
        let Self { out, operands: [a, b, c] } = self;
        if const { matches!(T::DTYPE, DType::F32) } {
            vectorized(
                #[inline(always)]
                move || {
                    let length = out.len() / UNIT * UNIT;
                    each(&mut out[..length], a, b, c, formula);
                },
            );
        } else {
            each(out, a, b, c, formula);
        }
    }
}
