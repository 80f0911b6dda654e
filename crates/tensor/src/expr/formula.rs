//! A formula that is kept as data, and so can be differentiated to any order.

use std::f64::consts::FRAC_2_SQRT_PI;
use std::sync::Arc;

use super::symbol::expr_of;
use super::{
    BinaryInstruction, Expr, Instruction, Scalar, Symbol, Tracing, UnaryInstruction, launch,
};
use crate::precision::promoted;
use crate::shape::broadcast;
use crate::{Device, Tensor, copy};

/// A function of the elements of some float tensors, by which a gradient is multiplied.
#[derive(Clone, Debug)]
pub struct Formula(Arc<Expr>);

fn inputs(count: usize) -> Vec<Symbol> {
    (0..count).map(|at| Symbol::step(Instruction::Input(at))).collect()
}

impl Formula {
    pub(crate) fn of(count: usize, formula: impl FnOnce(&[Symbol]) -> Symbol) -> Self {
        let _tracing = Tracing::start();
        Self(Arc::new(expr_of(&[formula(&inputs(count))])))
    }

    /// `grad` times its values. All broadcast.
    #[track_caller]
    pub fn times(&self, grad: &Tensor, kept: &[Tensor]) -> Tensor {
        let all: Vec<&Tensor> = kept.iter().chain([grad]).collect();
        let shape = kept
            .iter()
            .fold(grad.layout.shape.clone(), |shape, x| broadcast("formula", &shape, x.shape()));
        let mut out = copy::stale_for(Device::of(&all), promoted(&all), &shape, &all);
        launch(grad.dtype(), &all, [&mut out], |all, _| {
            [chained(all[kept.len()], self.replay(all)[self.0.outputs[0]])]
        });
        out.derived_from(&all)
    }

    /// The derivative of [`times`](Self::times) by one of its `count` kept inputs, as a function of
    /// those and then the gradient.
    #[must_use]
    pub fn partial(&self, input: usize, count: usize) -> Self {
        Self::of(count + 1, |inputs| {
            let (values, mut slopes) = (self.replay(inputs), Vec::new());
            for (&step, &value) in self.0.steps.iter().zip(&values) {
                slopes.push(match step {
                    Instruction::Input(at) => (at == input).then_some(Symbol::ONE),
                    _ => slope_of(step, value, &values, &slopes),
                });
            }
            slopes[self.0.outputs[0]].map_or(Symbol::ZERO, |slope| chained(inputs[count], slope))
        })
    }

    /// Traces the steps again, and gives the value of each.
    fn replay(&self, inputs: &[Symbol]) -> Vec<Symbol> {
        let mut values: Vec<Symbol> = Vec::new();
        for &step in &self.0.steps {
            let at = |step: usize| values[step].place();
            values.push(match step {
                Instruction::Input(input) => inputs[input],
                Instruction::Number(number) => Symbol::number(self.0.numbers[number]),
                Instruction::Constant(bits) => Symbol::Constant(f64::from_bits(bits)),
                Instruction::Binary(BinaryInstruction::Mul, a, b) => product(values[a], values[b]),
                Instruction::Unary(op, x) => Symbol::step(Instruction::Unary(op, at(x))),
                Instruction::Binary(op, a, b) => {
                    Symbol::step(Instruction::Binary(op, at(a), at(b)))
                }
                Instruction::Select(truth, a, b) => {
                    Symbol::step(Instruction::Select(at(truth), at(a), at(b)))
                }
                leaf => Symbol::step(leaf),
            });
        }
        values
    }
}

/// `a · b`, with no step for a factor of 1.
fn product(a: Symbol, b: Symbol) -> Symbol {
    match (a, b) {
        (Symbol::Constant(1.0), other) | (other, Symbol::Constant(1.0)) => other,
        _ => a * b,
    }
}

/// See [`BinaryInstruction::Chained`].
fn chained(a: Symbol, b: Symbol) -> Symbol {
    let is_ordinary = |x| matches!(x, Symbol::Constant(value) if value.is_normal());
    match is_ordinary(a) || is_ordinary(b) {
        true => product(a, b),
        false => {
            Symbol::step(Instruction::Binary(BinaryInstruction::Chained, a.place(), b.place()))
        }
    }
}

/// The derivative of a step whose value is `y`, from those of the earlier ones. `None` is 0.
fn slope_of(
    step: Instruction,
    y: Symbol,
    values: &[Symbol],
    slopes: &[Option<Symbol>],
) -> Option<Symbol> {
    match step {
        Instruction::Unary(op, x) => Some(chained(unary_slope(op, values[x], y)?, slopes[x]?)),
        Instruction::Binary(op, a, b) => {
            let own = binary_slopes(op, values[a], values[b], y)?;
            let terms =
                [a, b].into_iter().zip(own).filter_map(|(x, own)| Some(chained(own, slopes[x]?)));
            terms.reduce(|sum, term| sum + term)
        }
        Instruction::Select(truth, a, b) => {
            let [yes, no] = [a, b].map(|x| slopes[x].unwrap_or(Symbol::ZERO));
            slopes[a].or(slopes[b]).map(|_| Symbol::select(values[truth], yes, no))
        }
        _ => None,
    }
}

fn unary_slope(op: UnaryInstruction, x: Symbol, y: Symbol) -> Option<Symbol> {
    let (zero, one) = (Symbol::ZERO, Symbol::ONE);
    let bell = || Symbol::of(FRAC_2_SQRT_PI) * (-x * x).exp();
    Some(match op {
        UnaryInstruction::Neg => Symbol::of(-1.0),
        // Not 0 at 0: a formula that selects by the sign must see one side's slope there.
        UnaryInstruction::Abs => Symbol::select(x.below(zero), -one, one),
        UnaryInstruction::Sqrt => one / (y + y),
        UnaryInstruction::Exp => y,
        UnaryInstruction::Ln => one / x,
        UnaryInstruction::Ln1p => one / (one + x),
        UnaryInstruction::Sin => x.cos(),
        UnaryInstruction::Cos => -x.sin(),
        UnaryInstruction::Tanh => one - y * y,
        UnaryInstruction::Erf => bell(),
        UnaryInstruction::Erfc => -bell(),
        UnaryInstruction::Floor | UnaryInstruction::Round | UnaryInstruction::Binade => {
            return None;
        }
    })
}

fn binary_slopes(op: BinaryInstruction, a: Symbol, b: Symbol, y: Symbol) -> Option<[Symbol; 2]> {
    let one = Symbol::ONE;
    Some(match op {
        BinaryInstruction::Add => [one, one],
        BinaryInstruction::Sub => [one, Symbol::of(-1.0)],
        BinaryInstruction::Mul | BinaryInstruction::Chained => [b, a],
        BinaryInstruction::Div => [one / b, -y / b],
        BinaryInstruction::Pow => [chained(b, a.powf(b - one)), chained(y, a.ln())],
        BinaryInstruction::Below
        | BinaryInstruction::AtMost
        | BinaryInstruction::Equals
        | BinaryInstruction::And
        | BinaryInstruction::Or => {
            return None;
        }
    })
}
