//! An [`Expr`] as CUDA C++.

use std::fmt::Write;

use smallvec::SmallVec;

use super::kernel::type_name;
use crate::DType;
use crate::expr::{BinaryInstruction, Expr, Instruction, Limit, UnaryInstruction};

/// How a kernel reaches the elements of one tensor.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Access {
    /// It is one number, which is passed in place of an address.
    ByValue,
    /// One element serves all of a thread's lanes.
    One,
    /// A thread's lanes are neighbours in memory.
    Lanes,
}

/// A formula without its numbers, and its operands: the inputs, and then the targets.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Signature {
    steps: Vec<Instruction>,
    outputs: Vec<usize>,
    numbers: usize,
    compute: DType,
    inputs: usize,
    operands: SmallVec<[(DType, Access); 6]>,
}

/// Each of the formula's numbers as one word, in the compute type.
pub(super) fn number_words(expr: &Expr, compute: DType) -> impl Iterator<Item = u64> {
    // One more, since C++ has no empty array.
    expr.numbers.iter().chain(&[0.0]).map(move |&number| match compute {
        DType::F32 => (number as f32).to_bits().into(),
        DType::F64 => number.to_bits(),
        _ => (number as i64).cast_unsigned(),
    })
}

impl Signature {
    pub fn new(
        expr: &Expr,
        compute: DType,
        inputs: usize,
        operands: SmallVec<[(DType, Access); 6]>,
    ) -> Self {
        Self {
            steps: expr.steps.clone(),
            outputs: expr.outputs.clone(),
            numbers: expr.numbers.len(),
            compute,
            inputs,
            operands,
        }
    }

    /// Defines `T`, and `struct Formula` with the arguments. Its `evaluate` takes each operand's
    /// offset and then the position, gives the last output, and stores the others in their targets.
    pub fn code(&self) -> String {
        let (mut loads, mut steps, mut stores) = (String::new(), String::new(), String::new());
        for (at, &(dtype, access)) in self.operands.iter().enumerate() {
            let (stored, how) = (type_name(dtype), ["by_value", "one", "lanes"][access as usize]);
            let is_read =
                at < self.inputs || self.steps.contains(&Instruction::Target(at - self.inputs));
            let _ = match is_read {
                true => writeln!(
                    loads,
                    "    auto x{at} = {how}<{stored}, LANES>(operands[{at}], at[{at}]);"
                ),
                false => writeln!(loads, "    Lanes<{stored}, LANES> x{at};"),
            };
        }
        for (at, &step) in self.steps.iter().enumerate() {
            let _ = writeln!(steps, "      const T v{at} = {};", self.value_of(step));
        }
        for (target, step) in (self.inputs..self.operands.len()).zip(&self.outputs) {
            let _ = writeln!(
                steps,
                "      x{target}.at[lane] = convert<{}>(v{step});",
                type_name(self.operands[target].0)
            );
            let _ = writeln!(stores, "    store(operands[{target}], at[{target}], x{target});");
        }
        format!(
            "typedef {compute} T;
constexpr int OPERANDS = {operands};
struct Formula {{
  u64 operands[OPERANDS], numbers[{numbers}];
  template <class Index> __device__ __forceinline__ T evaluate(const Index (&at)[OPERANDS + POSITION]) const {{
    T last;
{loads}#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {{
{steps}      last = v{last};
    }}
{stores}    return last;
  }}
}};
",
            compute = type_name(self.compute),
            operands = self.operands.len(),
            numbers = self.numbers + 1,
            last = self.outputs[self.outputs.len() - 1],
        )
    }

    fn value_of(&self, step: Instruction) -> String {
        match step {
            Instruction::Input(input) => format!("convert<T>(x{input}.at[lane])"),
            Instruction::Bits(input) => format!("bits_of(x{input}.at[lane])"),
            Instruction::Target(target) => {
                format!("convert<T>(x{}.at[lane])", self.inputs + target)
            }
            Instruction::Position => "(T)(at[OPERANDS] + lane)".to_owned(),
            Instruction::Number(number) => format!("from_word<T>(numbers[{number}])"),
            Instruction::Constant(bits) => format!("(T)from_word<double>({bits:#x}ull)"),
            Instruction::Limit(Limit::SmallestNormal) => "Limits<T>::smallest_normal()".to_owned(),
            Instruction::Limit(Limit::Largest) => "Limits<T>::largest()".to_owned(),
            Instruction::Limit(Limit::Epsilon) => "Limits<T>::epsilon()".to_owned(),
            Instruction::Unary(op, x) => format!("{}(v{x})", function_of(op)),
            Instruction::Binary(op, a, b) => match op {
                BinaryInstruction::Add => format!("(T)(wrapping(v{a}) + wrapping(v{b}))"),
                BinaryInstruction::Sub => format!("(T)(wrapping(v{a}) - wrapping(v{b}))"),
                BinaryInstruction::Mul => format!("(T)(wrapping(v{a}) * wrapping(v{b}))"),
                BinaryInstruction::Chained => {
                    format!("v{a} == 0 || v{b} == 0 ? (T)0 : v{a} * v{b}")
                }
                BinaryInstruction::Div => format!("v{a} / v{b}"),
                BinaryInstruction::Pow => format!("pow(v{a}, v{b})"),
                BinaryInstruction::Below => format!("v{a} < v{b}"),
                BinaryInstruction::AtMost => format!("v{a} <= v{b}"),
                BinaryInstruction::Equals => format!("v{a} == v{b}"),
                BinaryInstruction::And => format!("(v{a} != 0) & (v{b} != 0)"),
                BinaryInstruction::Or => format!("(v{a} != 0) | (v{b} != 0)"),
            },
            Instruction::Select(truth, yes, no) => format!("v{truth} != 0 ? v{yes} : v{no}"),
        }
    }
}

fn function_of(op: UnaryInstruction) -> &'static str {
    match op {
        UnaryInstruction::Neg => "negated",
        UnaryInstruction::Abs => "magnitude",
        UnaryInstruction::Sqrt => "sqrt",
        UnaryInstruction::Exp => "exp",
        UnaryInstruction::Ln => "log",
        UnaryInstruction::Ln1p => "log1p",
        UnaryInstruction::Sin => "sin",
        UnaryInstruction::Cos => "cos",
        UnaryInstruction::Tanh => "tanh",
        UnaryInstruction::Erf => "erf",
        UnaryInstruction::Erfc => "erfc",
        UnaryInstruction::Floor => "floor",
        UnaryInstruction::Round => "rint",
        UnaryInstruction::Binade => "binade",
    }
}
