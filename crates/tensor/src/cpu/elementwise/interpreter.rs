//! Running an [`Expr`] a step at a time, for higher derivatives and for the simulated device.

use std::num::Wrapping;

use super::lanes::Lane;
use crate::backend::Map;
use crate::copy::packed_as;
use crate::cpu::reduce::rows::values;
use crate::cpu::simd::vectorized;
use crate::dtype::{Raw, with_float};
use crate::expr::{BinaryInstruction, Instruction, Limit, UnaryInstruction};
use crate::{DType, Tensor};

/// The elements that each step works on at a time. A dozen steps fit the first-level cache.
const BLOCK: usize = 512;

/// The outputs of `map` over `shape`, row-major and in its compute type.
pub(crate) fn evaluate(map: Map<'_>, shape: &[usize], targets: &[&Tensor]) -> Vec<Tensor> {
    match map.compute {
        DType::I64 => evaluate_as::<Wrapping<i64>>(map, shape, targets),
        float => with_float!(float, T => evaluate_as::<T>(map, shape, targets)),
    }
}

fn evaluate_as<L: Lane>(map: Map<'_>, shape: &[usize], targets: &[&Tensor]) -> Vec<Tensor> {
    let Map { expr, compute, inputs } = map;
    let spread = |x: &Tensor| x.view(x.layout.broadcast(shape).expect("an input broadcasts"));
    let loaded = expr.steps.iter().map(|step| match *step {
        Instruction::Input(at) => Some(packed_as(&spread(inputs[at]), compute)),
        Instruction::Target(at) => Some(packed_as(targets[at], compute)),
        Instruction::Bits(at) => Some(bits_of(&spread(inputs[at]))),
        _ => None,
    });
    let loaded: Vec<Option<Tensor>> = loaded.collect();
    let mut outputs: Vec<Tensor> =
        expr.outputs.iter().map(|_| Tensor::stale(compute, shape)).collect();
    let count: usize = shape.iter().product();
    let mut registers = vec![vec![L::ZERO; count.min(BLOCK)]; expr.steps.len()];
    for start in (0..count).step_by(BLOCK) {
        let length = BLOCK.min(count - start);
        for (at, (&step, loaded)) in expr.steps.iter().zip(&loaded).enumerate() {
            let (earlier, rest) = registers.split_at_mut(at);
            let out = &mut rest[0][..length];
            match loaded {
                Some(x) => fill(out, values(x)[start..].iter().map(|&raw| L::load(raw))),
                None => run(step, out, earlier, &expr.numbers, start),
            }
        }
        for (output, &step) in outputs.iter_mut().zip(&expr.outputs) {
            let results = registers[step][..length].iter().map(|result| result.store());
            fill(&mut output.data_mut()[start..], results);
        }
    }
    outputs
}

fn bits_of(x: &Tensor) -> Tensor {
    let x = packed_as(x, x.dtype().computed());
    let bits: Vec<i64> = match x.dtype() {
        DType::F32 => values::<f32>(&x).iter().map(|value| value.to_bits().into()).collect(),
        DType::F64 => values::<f64>(&x).iter().map(|value| value.to_bits().cast_signed()).collect(),
        _ => return packed_as(&x, DType::I64),
    };
    Tensor::on_host(bits, x.shape())
}

#[inline(always)]
fn fill<T>(out: &mut [T], values: impl Iterator<Item = T>) {
    vectorized(
        #[inline(always)]
        || {
            for (out, value) in out.iter_mut().zip(values) {
                *out = value;
            }
        },
    );
}

/// One vector loop over the results of earlier steps.
#[inline(always)]
fn each<L: Lane>(out: &mut [L], [a, b, c]: [&[L]; 3], step: impl Fn(L, L, L) -> L) {
    vectorized(
        #[inline(always)]
        move || {
            let length = out.len();
            let (a, b, c) = (&a[..length], &b[..length], &c[..length]);
            for at in 0..length {
                out[at] = step(a[at], b[at], c[at]);
            }
        },
    );
}

fn run<L: Lane>(
    step: Instruction,
    out: &mut [L],
    earlier: &[Vec<L>],
    numbers: &[f64],
    start: usize,
) {
    macro_rules! each {
        ($steps:expr, |$a:pat_param, $b:pat_param, $c:pat_param| $value:expr) => {{
            let [first, second, third]: [usize; 3] = $steps;
            each(
                out,
                [&earlier[first], &earlier[second], &earlier[third]],
                #[inline(always)]
                |$a, $b, $c| $value,
            )
        }};
    }
    macro_rules! unary {
        ($op:ident, $x:ident, $($name:ident $method:ident),*) => {
            match $op {
                $(UnaryInstruction::$name => each!([$x; 3], |x, _, _| x.$method()),)*
            }
        };
    }
    let is_zero = |truth: L| truth.equals(L::ZERO);
    match step {
        Instruction::Position => fill(out, (start..).map(|at| L::load(Raw::from_f64(at as f64)))),
        // Only the first block has to fill them.
        Instruction::Number(_) | Instruction::Constant(_) | Instruction::Limit(_) if start > 0 => {}
        Instruction::Number(at) => out.fill(L::number(numbers[at])),
        Instruction::Constant(bits) => out.fill(L::of(f64::from_bits(bits))),
        Instruction::Limit(Limit::SmallestNormal) => out.fill(L::SMALLEST_NORMAL),
        Instruction::Limit(Limit::Largest) => out.fill(L::LARGEST),
        Instruction::Limit(Limit::Epsilon) => out.fill(L::EPSILON),
        Instruction::Unary(op, x) => unary!(
            op, x, Neg neg, Abs abs, Sqrt sqrt, Exp exp, Ln ln, Ln1p ln_1p, Sin sin, Cos cos,
            Tanh tanh, Erf erf, Erfc erfc, Floor floor, Round round, Binade binade
        ),
        Instruction::Binary(op, a, b) => {
            let both = [a, b, b];
            match op {
                BinaryInstruction::Add => each!(both, |a, b, _| a + b),
                BinaryInstruction::Sub => each!(both, |a, b, _| a - b),
                BinaryInstruction::Mul => each!(both, |a, b, _| a * b),
                BinaryInstruction::Chained => each!(both, |a, b, _| a.gates(b.gates(a * b))),
                BinaryInstruction::Div => each!(both, |a, b, _| a / b),
                BinaryInstruction::Pow => each!(both, |a, b, _| a.powf(b)),
                BinaryInstruction::Below => each!(both, |a, b, _| L::one_if(a.below(b))),
                BinaryInstruction::AtMost => each!(both, |a, b, _| L::one_if(a.at_most(b))),
                BinaryInstruction::Equals => each!(both, |a, b, _| L::one_if(a.equals(b))),
                BinaryInstruction::And => {
                    each!(both, |a, b, _| L::one_if(!(is_zero(a) | is_zero(b))))
                }
                BinaryInstruction::Or => {
                    each!(both, |a, b, _| L::one_if(!(is_zero(a) & is_zero(b))))
                }
            }
        }
        Instruction::Select(truth, yes, no) => {
            each!([truth, yes, no], |truth, yes, no| L::select(is_zero(truth), no, yes));
        }
        Instruction::Input(_) | Instruction::Bits(_) | Instruction::Target(_) => {
            unreachable!("it was loaded")
        }
    }
}
