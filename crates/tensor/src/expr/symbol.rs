//! The scalar that writes a formula down, and launches it on a device.

use std::cell::RefCell;
use std::ops;

use super::{BinaryInstruction, Cost, Expr, Instruction, Limit, Run, Scalar, UnaryInstruction};
use crate::backend::{Fold, Map};
use crate::precision::promoted;
use crate::{DType, Device, Tensor, copy};

/// A value in the formula that this thread is tracing.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Symbol {
    Constant(f64),
    Limit(Limit),
    Instruction(usize),
}

thread_local! {
    /// The steps so far. A `Symbol` is `Copy`, so it cannot own them.
    static TRACED: RefCell<Expr> = RefCell::default();
}

/// Symbols that are made while this lives are valid until it is dropped.
pub(crate) struct Tracing {
    lengths: [usize; 2],
}

impl Tracing {
    pub fn start() -> Self {
        TRACED.with_borrow(|all| Self { lengths: [all.steps.len(), all.numbers.len()] })
    }
}

impl Drop for Tracing {
    fn drop(&mut self) {
        TRACED.with_borrow_mut(|all| {
            all.steps.truncate(self.lengths[0]);
            all.numbers.truncate(self.lengths[1]);
        });
    }
}

#[inline(never)]
fn push(step: Instruction) -> usize {
    TRACED.with_borrow_mut(|all| {
        all.steps.push(step);
        all.steps.len() - 1
    })
}

impl Symbol {
    pub fn step(step: Instruction) -> Self {
        Self::Instruction(push(step))
    }

    #[inline(never)]
    pub(super) fn place(self) -> usize {
        match self {
            Self::Constant(constant) => push(Instruction::Constant(constant.to_bits())),
            Self::Limit(limit) => push(Instruction::Limit(limit)),
            Self::Instruction(place) => place,
        }
    }

    #[inline(never)]
    fn binary(self, op: BinaryInstruction, other: Self) -> Self {
        Self::step(Instruction::Binary(op, self.place(), other.place()))
    }
}

/// The steps that `outputs` need, numbered afresh.
pub(super) fn expr_of(outputs: &[Symbol]) -> Expr {
    fn take(all: &Expr, at: usize, places: &mut [Option<usize>], expr: &mut Expr) -> usize {
        if let Some(place) = places[at] {
            return place;
        }
        let mut take = |at| take(all, at, places, expr);
        let step = match all.steps[at] {
            Instruction::Unary(op, x) => Instruction::Unary(op, take(x)),
            Instruction::Binary(op, a, b) => Instruction::Binary(op, take(a), take(b)),
            Instruction::Select(truth, a, b) => Instruction::Select(take(truth), take(a), take(b)),
            Instruction::Number(number) => {
                expr.numbers.push(all.numbers[number]);
                Instruction::Number(expr.numbers.len() - 1)
            }
            leaf => leaf,
        };
        expr.steps.push(step);
        *places[at].insert(expr.steps.len() - 1)
    }
    let outputs: Vec<usize> = outputs.iter().map(|output| output.place()).collect();
    TRACED.with_borrow(|all| {
        let (mut places, mut expr) = (vec![None; all.steps.len()], Expr::default());
        expr.outputs =
            outputs.into_iter().map(|at| take(all, at, &mut places, &mut expr)).collect();
        expr
    })
}

fn each(count: usize, step: fn(usize) -> Instruction) -> Vec<Symbol> {
    (0..count).map(|at| Symbol::step(step(at))).collect()
}

/// Booleans are computed with as integers.
fn computable(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::I64 } else { dtype.computed() }
}

/// Overwrites the unshared `targets` with `formula(the inputs, the targets' old elements)`.
pub(crate) fn launch<const N: usize>(
    compute: DType,
    inputs: &[&Tensor],
    mut targets: [&mut Tensor; N],
    formula: impl Fn(&[Symbol], &[Symbol]) -> [Symbol; N],
) {
    launch_all(compute, inputs, &mut targets, &|inputs, old| formula(inputs, old).to_vec());
}

type Traced<'a> = &'a dyn Fn(&[Symbol], &[Symbol]) -> Vec<Symbol>;

/// [`launch`] for any number of targets.
#[inline(never)]
pub(crate) fn launch_all(
    compute: DType,
    inputs: &[&Tensor],
    targets: &mut [&mut Tensor],
    formula: Traced<'_>,
) {
    let _tracing = Tracing::start();
    let given = each(inputs.len(), Instruction::Input);
    let expr = &expr_of(&formula(&given, &each(targets.len(), Instruction::Target)));
    if targets[0].numel() > 0 {
        targets[0].backend().map(Map { expr, compute: computable(compute), inputs }, targets);
    }
}

/// Folds `term` of the elements of `x` over `axes`, which stay with size 1, into this `dtype`.
pub(crate) fn fold(
    how: Fold,
    x: &Tensor,
    axes: &[usize],
    [compute, dtype]: [DType; 2],
    term: impl FnOnce(Symbol) -> Symbol,
) -> Tensor {
    let _tracing = Tracing::start();
    let expr = &expr_of(&[term(Symbol::step(Instruction::Input(0)))]);
    x.backend().reduce(how, Map { expr, compute: computable(compute), inputs: &[x] }, axes, dtype)
}

macro_rules! operators {
    ($($trait:ident $method:ident $step:ident),*) => {$(
        impl ops::$trait for Symbol {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                self.binary(BinaryInstruction::$step, other)
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or);

macro_rules! functions {
    ($($method:ident $step:ident),*) => {$(
        fn $method(self) -> Self {
            Self::step(Instruction::Unary(UnaryInstruction::$step, self.place()))
        }
    )*};
}

impl ops::Neg for Symbol {
    type Output = Self;
    functions!(neg Neg);
}

impl ops::Not for Symbol {
    type Output = Self;
    fn not(self) -> Self {
        self.equals(Self::ZERO)
    }
}

impl Scalar for Symbol {
    type Truth = Self;

    const ZERO: Self = Self::Constant(0.0);
    const ONE: Self = Self::Constant(1.0);
    const SMALLEST_NORMAL: Self = Self::Limit(Limit::SmallestNormal);
    const LARGEST: Self = Self::Limit(Limit::Largest);
    const EPSILON: Self = Self::Limit(Limit::Epsilon);

    fn of(constant: f64) -> Self {
        Self::Constant(constant)
    }

    #[inline(never)]
    fn number(value: f64) -> Self {
        Self::step(TRACED.with_borrow_mut(|all| {
            all.numbers.push(value);
            Instruction::Number(all.numbers.len() - 1)
        }))
    }

    fn below(self, other: Self) -> Self {
        self.binary(BinaryInstruction::Below, other)
    }

    fn at_most(self, other: Self) -> Self {
        self.binary(BinaryInstruction::AtMost, other)
    }

    fn equals(self, other: Self) -> Self {
        self.binary(BinaryInstruction::Equals, other)
    }

    #[inline(never)]
    fn select(truth: Self, yes: Self, no: Self) -> Self {
        Self::step(Instruction::Select(truth.place(), yes.place(), no.place()))
    }

    fn powf(self, exponent: Self) -> Self {
        self.binary(BinaryInstruction::Pow, exponent)
    }

    functions!(
        abs Abs, sqrt Sqrt, exp Exp, ln Ln, ln_1p Ln1p, sin Sin, cos Cos, tanh Tanh, erf Erf,
        erfc Erfc, floor Floor, round Round, binade Binade
    );
}

impl Run for Symbol {
    fn map<const N: usize>(
        shape: &[usize],
        inputs: [&Tensor; N],
        _: Cost,
        formula: impl Fn([Self; N]) -> Self + Sync + Copy,
    ) -> Tensor {
        let dtype = promoted(&inputs);
        let mut out = copy::stale_for(Device::of(&inputs), dtype, shape, &inputs);
        launch(dtype, &inputs, [&mut out], |x, _| [formula(std::array::from_fn(|at| x[at]))]);
        out
    }

    fn assign(
        target: &mut Tensor,
        source: &Tensor,
        formula: impl Fn(Self, Self) -> Self + Sync + Copy,
    ) {
        launch(target.dtype(), &[source], [target], |x, old| [formula(old[0], x[0])]);
    }

    fn update<const N: usize>(
        mut targets: [&mut Tensor; N],
        source: &Tensor,
        guard: Option<&Tensor>,
        rule: impl Fn([Self; N], Self) -> [Self; N] + Sync + Copy,
    ) {
        targets.iter_mut().for_each(|target| target.make_writable());
        let inputs: Vec<&Tensor> = [source].into_iter().chain(guard).collect();
        launch(source.dtype(), &inputs, targets, |inputs, old| {
            let new = rule(std::array::from_fn(|at| old[at]), inputs[0]);
            let guarded = |&guard| std::array::from_fn(|at| Self::select(guard, new[at], old[at]));
            inputs.get(1).map_or(new, guarded)
        });
    }
}
