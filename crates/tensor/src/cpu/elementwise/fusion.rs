//! Running a fused function's program over tiles that stay in the first-level cache.
//!
//! Products are first taken plainly, which is several times quicker than to guard each against
//! denormal and infinite values. Results are then flushed, and a tile of gradients that is not finite
//! is computed again *carefully*.
#![allow(unsafe_code)]

use smallvec::SmallVec;

use crate::cpu::matmul::prefetch;
use crate::cpu::real::Real;
use crate::cpu::simd::vectorized;
use crate::cpu::strided::{MergedAxis, merged_axes, offsets_at};
use crate::cpu::threads::{run_tasks, task_count};
use crate::dtype::with_float;
use crate::expr::Apply;
use crate::fusion::{Instruction, Program, Step, Values};
use crate::kernels::Operator;
use crate::layout::memory_order;
use crate::{DType, Tensor};

/// A register of `f32` is a multiple of this long, so that no loop has a remainder.
const UNIT: usize = 64;
/// What all registers should take.
const CACHE_BYTES: usize = 28 << 10;
/// Below the first, to choose each step costs more than to miss that cache.
const TILES: [usize; 2] = [4 * UNIT, 16 * UNIT];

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
    axes: Vec<MergedAxis<1>>,
}

impl<T: Real> Source<'_, T> {
    fn read(&self, mut position: usize, mut tile: &mut [T]) {
        let Some(&(length, [step])) = self.axes.last() else {
            // The next tile arrives while this one is computed.
            for next in self.data[position + tile.len()..]
                .iter()
                .take(tile.len())
                .step_by(64 / size_of::<T>())
            {
                prefetch(next);
            }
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
        true => Vec::new(),
        false => {
            let spread = x.layout.broadcast(&to.shape).expect("it was checked");
            merged_axes(&to.shape, [&spread.strides], memory_order(to)).to_vec()
        }
    };
    let sources: Vec<Source<'_, T>> =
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
    let mut machine = Machine { program, values, sources, registers: room.data_mut::<T>(), tile };
    for step in &program.steps {
        if let Instruction::Number(at) = step.instruction {
            machine.registers[step.write * tile..][..tile].fill(T::from_f64(values.number(at)));
        }
    }
    for_type::<T>(
        #[inline(always)]
        || {
            for start in (0..count).step_by(tile) {
                let length = tile.min(count - start);
                for careful in [false, true] {
                    machine.run(first + start, length, careful);
                    let mut is_finite = true;
                    for (part, &register) in parts.iter_mut().zip(&program.stores) {
                        is_finite &= store(
                            &mut part[start..][..length],
                            &machine.registers[register * tile..],
                        );
                    }
                    if is_finite || !program.gates {
                        break;
                    }
                }
            }
        },
    );
}

/// Wide vectors triple the code, and only `f32` is worth it.
#[inline(always)]
fn for_type<T: Real>(kernel: impl FnOnce()) {
    if const { matches!(T::DTYPE, DType::F32) } { vectorized(kernel) } else { kernel() }
}

/// Returns whether all were finite.
#[inline(always)]
fn store<T: Real>(out: &mut [T], results: &[T]) -> bool {
    let mut is_finite = true;
    for (out, &result) in out.iter_mut().zip(results) {
        *out = result.flushed();
        is_finite &= result.is_finite();
    }
    is_finite
}

struct Machine<'a, T> {
    program: &'a Program,
    values: &'a Values,
    sources: &'a [Source<'a, T>],
    /// One tile for each of the program's.
    registers: &'a mut [T],
    tile: usize,
}

impl<T: Real> Machine<'_, T> {
    /// Runs every step on `length` elements from `position` on. That is at most a tile.
    #[inline(always)]
    fn run(&mut self, position: usize, length: usize, careful: bool) {
        let padded = if T::DTYPE == DType::F32 { length.next_multiple_of(UNIT) } else { length };
        let (tile, base) = (self.tile, self.registers.as_mut_ptr());
        assert!(padded <= tile && self.program.registers * tile <= self.registers.len());
        for &Step { ref instruction, reads: [a, b, c], write } in &self.program.steps {
            // SAFETY: a step names only the program's registers, which were just checked to be there.
            let out = unsafe { std::slice::from_raw_parts_mut(base.add(write * tile), padded) };
            let operands = || {
                // SAFETY: as for `out`, and no step reads the register that it writes.
                let read =
                    |at: usize| unsafe { std::slice::from_raw_parts(base.add(at * tile), padded) };
                [read(a), read(b), read(c)]
            };
            match *instruction {
                Instruction::Number(_) => {}
                Instruction::Load(at) => {
                    self.sources[at].read(position, &mut out[..length]);
                    out[length..].fill(T::ONE);
                }
                Instruction::Operator(Operator::Add) => each(out, operands(), |a, b, _| a + b),
                Instruction::Operator(Operator::Sub) => each(out, operands(), |a, b, _| a - b),
                Instruction::Negate => each(out, operands(), |a, _, _| -a),
                Instruction::Operator(Operator::Mul) | Instruction::FactorGradient if !careful => {
                    each(out, operands(), |a, b, _| a * b);
                }
                Instruction::ProductPlus { .. } if !careful => {
                    each(out, operands(), |a, b, c| a * b + c)
                }
                Instruction::Scaled { number, is_added, .. } if !careful => {
                    let by = T::from_f64(self.values.numbers[number as usize]);
                    match is_added {
                        true => each(out, operands(), |x, term, _| x * by + term),
                        false => each(out, operands(), |x, _, _| x * by),
                    }
                }
                _ => by_formula(instruction, self.values, Loop { out, operands: operands() }),
            }
        }
    }
}

#[inline(never)]
fn by_formula<T: Real>(instruction: &Instruction, values: &Values, over: Loop<'_, T>) {
    instruction.apply(values, over);
}

#[inline(always)]
fn each<T: Real>(out: &mut [T], [a, b, c]: [&[T]; 3], formula: impl Fn(T, T, T) -> T) {
    /// As arguments, the slices are known not to overlap.
    #[inline(always)]
    fn apart<T: Copy>(out: &mut [T], a: &[T], b: &[T], c: &[T], formula: impl Fn(T, T, T) -> T) {
        for at in 0..out.len() {
            out[at] = formula(a[at], b[at], c[at]);
        }
    }
    let length = if T::DTYPE == DType::F32 { out.len() / UNIT * UNIT } else { out.len() };
    apart(&mut out[..length], &a[..length], &b[..length], &c[..length], formula);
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
        for_type::<T>(
            #[inline(always)]
            move || each(self.out, self.operands, formula),
        );
    }
}
