//! Elementwise formulas, written once for every device.
//!
//! A formula is code that is generic over a [`Scalar`]. With `f32` or `f64` it is the body of a
//! vector loop. With a [`Symbol`] it writes itself down as an [`Expr`], which a device compiles.

mod formula;
pub(crate) mod gates;
mod scalar;
mod symbol;

pub use formula::Formula;
pub(crate) use scalar::{Apply, Cost, Run, Scalar, with_scalar};
pub(crate) use symbol::{Symbol, Tracing, fold, launch, launch_all};

/// A formula as data. Every step has the compute type of its launch, and a truth is 0 or 1.
#[derive(Clone, Debug, Default)]
pub(crate) struct Expr {
    /// Each reads only earlier ones.
    pub steps: Vec<Instruction>,
    /// The step that each target takes.
    pub outputs: Vec<usize>,
    /// What may change from launch to launch with no need to compile the steps again.
    pub numbers: Vec<f64>,
}

impl Expr {
    pub fn reads_targets(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Instruction::Target(_)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Instruction {
    /// The element of an input.
    Input(usize),
    /// Its bits, as an integer.
    Bits(usize),
    /// The element that a target held before the launch.
    Target(usize),
    /// The element's row-major position.
    Position,
    /// An entry of [`Expr::numbers`].
    Number(usize),
    /// The bits of an `f64`.
    Constant(u64),
    Limit(Limit),
    Unary(UnaryInstruction, usize),
    Binary(BinaryInstruction, usize, usize),
    /// The second where the first is true, and else the third.
    Select(usize, usize, usize),
}

/// A constant that depends on the compute type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Limit {
    SmallestNormal,
    Largest,
    Epsilon,
}

/// Each is the method of [`Scalar`] with that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum UnaryInstruction {
    Neg,
    Abs,
    Sqrt,
    Exp,
    Ln,
    Ln1p,
    Sin,
    Cos,
    Tanh,
    Erf,
    Erfc,
    Floor,
    Round,
    Binade,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum BinaryInstruction {
    Add,
    Sub,
    Mul,
    /// The chain rule's product, in which 0 outweighs an infinity or a NaN. At any other 0 it is a plain
    /// product, whose own derivative need not be 0 there.
    Chained,
    Div,
    Pow,
    Below,
    AtMost,
    Equals,
    And,
    Or,
}
