//! From a list of ops to the programs for its values and for its gradients.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError};

use super::value::MOST_INPUTS;
use super::{Code, Instruction, Program, Step, members};
use crate::backend::Comparison;
use crate::kernels::Operator;

/// Inputs or outputs, with one bit for each.
pub type Set = u64;

/// How many plans a thread keeps. A body whose loops vary in length makes new ones without end.
const KEPT: usize = 128;

thread_local! {
    static PLANS: RefCell<Vec<Arc<Plan>>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Plan {
    codes: Vec<Code>,
    /// The inputs that are booleans.
    masks: Set,
    outputs: Vec<u32>,
    /// For each output, the inputs that it reads.
    pub read: Vec<Set>,
    /// Those to which its gradient flows.
    pub reached: Vec<Set>,
    pub all_read: Set,
    /// Whether an op has no float tensor to take its dtype from.
    pub makes_f32: bool,
    pub forward: Program,
    /// By the outputs that have gradients, and the inputs that want them.
    backward: Mutex<Vec<([Set; 2], Arc<Program>)>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Float,
    Mask,
    Number,
}

/// What is known of the value at one place.
#[derive(Clone, Copy)]
struct Known {
    kind: Kind,
    read: Set,
    reached: Set,
}

fn operands(code: &Code) -> &[u32] {
    match code {
        Code::Number(_) => &[],
        Code::Operator(_, both) | Code::Binary(_, both) | Code::Compare(_, both) => both,
        Code::Unary { x, .. } | Code::Stepped(_, x) | Code::Not(x) | Code::Detach(x) => {
            std::slice::from_ref(x)
        }
        Code::Choose(all) => all,
    }
}

/// The facts on each place, and whether an op makes `f32`. `None` if an op gets the wrong kinds.
fn analysed(codes: &[Code], masks: Set) -> Option<(Vec<Known>, bool)> {
    use Kind::{Float, Mask, Number};
    let input = |at: usize| match masks >> at & 1 {
        0 => Known { kind: Float, read: 1 << at, reached: 1 << at },
        _ => Known { kind: Mask, read: 1 << at, reached: 0 },
    };
    let (mut known, mut makes_f32): (Vec<Known>, _) =
        ((0..MOST_INPUTS).map(input).collect(), false);
    for code in codes {
        let given: Vec<Known> = operands(code).iter().map(|&at| known[at as usize]).collect();
        let kinds: Vec<Kind> = given.iter().map(|known| known.kind).collect();
        let (kind, passes) = match (code, &kinds[..]) {
            (Code::Number(_), _) => (Number, false),
            (Code::Detach(_), &[kind]) => (kind, false),
            (Code::Operator(Operator::Mul, _), [Mask, Number] | [Number, Mask])
            | (Code::Choose(_), [Mask, Number, Number]) => {
                makes_f32 = true;
                (Float, false)
            }
            (Code::Operator(Operator::Mul, _), [Mask, Float] | [Float, Mask])
            | (Code::Operator(..) | Code::Binary(..), [Float | Number, Float | Number])
            | (Code::Unary { .. }, [Float])
            | (Code::Choose(_), [Mask, Float | Number, Float | Number]) => (Float, true),
            (Code::Stepped(..), [Float]) => (Float, false),
            (Code::Compare(Comparison::And | Comparison::Or, _), kinds) => {
                (kinds == [Mask, Mask]).then_some((Mask, false))?
            }
            (Code::Compare(..), [Float, Float | Number]) | (Code::Not(_), [Mask]) => (Mask, false),
            _ => return None,
        };
        let all = |part: fn(&Known) -> Set| given.iter().fold(0, |set, known| set | part(known));
        let reached = if passes { all(|known| known.reached) } else { 0 };
        known.push(Known { kind, read: all(|known| known.read), reached });
    }
    Some((known, makes_f32))
}

impl Plan {
    /// The plan for a list, which is made only if this thread has none.
    pub fn cached(
        codes: Vec<Code>,
        masks: Set,
        outputs: impl Iterator<Item = u32> + Clone,
    ) -> Option<Arc<Self>> {
        PLANS.with_borrow_mut(|plans| {
            let is_it = |plan: &&Arc<Self>| {
                plan.masks == masks
                    && plan.outputs.iter().copied().eq(outputs.clone())
                    && plan.codes == codes
            };
            if let Some(plan) = plans.iter().rev().find(is_it) {
                return Some(plan.clone());
            }
            plans.push(Arc::new(Self::new(codes, masks, outputs.collect())?));
            plans.drain(..plans.len().saturating_sub(KEPT));
            plans.last().cloned()
        })
    }

    fn new(codes: Vec<Code>, masks: Set, outputs: Vec<u32>) -> Option<Self> {
        let (known, makes_f32) = analysed(&codes, masks)?;
        let results = || outputs.iter().map(|&at| known[at as usize]);
        if outputs.len() > Set::BITS as usize || results().any(|known| known.kind != Kind::Float) {
            return None;
        }
        let (builder, values) = Builder::with_forward(&codes);
        Some(Self {
            forward: builder.finish(outputs.iter().map(|&at| values[at as usize]).collect()),
            read: results().map(|known| known.read).collect(),
            reached: results().map(|known| known.reached).collect(),
            all_read: results().fold(0, |set, known| set | known.read),
            backward: Mutex::default(),
            makes_f32,
            codes,
            masks,
            outputs,
        })
    }

    pub fn steps(&self) -> usize {
        self.codes.len()
    }

    /// The program from the gradients of the `given` outputs to those of the `wanted` inputs, each
    /// of which one of them reaches.
    pub fn backward(&self, given: Set, wanted: Set) -> Arc<Program> {
        let mut programs = self.backward.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, program)) = programs.iter().find(|(key, _)| *key == [given, wanted]) {
            return program.clone();
        }
        let program = Arc::new(self.differentiated(given, wanted));
        programs.push(([given, wanted], program.clone()));
        program
    }

    /// Runs the ops again, and then each one's rule, from the last to the first.
    fn differentiated(&self, given: Set, wanted: Set) -> Program {
        let (known, _) = analysed(&self.codes, self.masks).expect("it was before");
        let (mut builder, values) = Builder::with_forward(&self.codes);
        let mut grads: Vec<Option<usize>> = vec![None; values.len()];
        let add = |builder: &mut Builder, total: &mut Option<usize>, term: usize| {
            let sum =
                total.map(|old| builder.push(Instruction::Operator(Operator::Add), &[old, term]));
            *total = sum.or(Some(term));
        };
        for output in members(given) {
            let grad = builder.push(Instruction::Load(MOST_INPUTS + output), &[]);
            add(&mut builder, &mut grads[self.outputs[output] as usize], grad);
        }
        for (at, code) in self.codes.iter().enumerate().rev() {
            let at = MOST_INPUTS + at;
            let Some(grad) = grads[at].filter(|_| known[at].reached & wanted != 0) else {
                continue;
            };
            let inputs: Vec<usize> = operands(code).iter().map(|&at| values[at as usize]).collect();
            for (side, &place) in operands(code).iter().enumerate() {
                if known[place as usize].reached & wanted != 0 {
                    let term = builder.rule(*code, side, (&inputs, values[at]), grad);
                    add(&mut builder, &mut grads[place as usize], term);
                }
            }
        }
        builder.finish(members(wanted).map(|at| grads[at].expect("it is reached")).collect())
    }
}

/// Steps that each write a value of their own, which is numbered by its step.
struct Builder(Vec<(Instruction, Vec<usize>)>);

impl Builder {
    /// With the value at each place.
    fn with_forward(codes: &[Code]) -> (Self, Vec<usize>) {
        let mut builder =
            Self((0..MOST_INPUTS).map(|at| (Instruction::Load(at), Vec::new())).collect());
        let mut values: Vec<usize> = (0..MOST_INPUTS).collect();
        for code in codes {
            let mut reads: Vec<usize> =
                operands(code).iter().map(|&at| values[at as usize]).collect();
            let instruction = match *code {
                Code::Number(at) => Instruction::Number(Some(at as usize)),
                Code::Operator(op, _) => Instruction::Operator(op),
                Code::Unary { function, .. } => Instruction::Unary(function as usize),
                Code::Binary(op, _) => Instruction::Binary(op),
                Code::Stepped(op, _) => Instruction::Stepped(op),
                Code::Compare(test, _) => Instruction::Compare(test),
                Code::Choose(_) => Instruction::Choose,
                Code::Not(_) => {
                    reads.push(builder.zero());
                    Instruction::Compare(Comparison::Eq)
                }
                Code::Detach(_) => {
                    values.push(reads[0]);
                    continue;
                }
            };
            values.push(builder.push(instruction, &reads));
        }
        (builder, values)
    }

    fn push(&mut self, instruction: Instruction, reads: &[usize]) -> usize {
        self.0.push((instruction, reads.to_vec()));
        self.0.len() - 1
    }

    fn zero(&mut self) -> usize {
        self.push(Instruction::Number(None), &[])
    }

    /// The gradient of one operand of an op, whose inputs and output have these values.
    fn rule(&mut self, code: Code, side: usize, (x, y): (&[usize], usize), grad: usize) -> usize {
        match (code, side) {
            (Code::Operator(Operator::Add, _), _) | (Code::Operator(Operator::Sub, _), 0) => grad,
            (Code::Operator(Operator::Sub, _), _) => self.push(Instruction::Negate, &[grad]),
            (Code::Operator(Operator::Mul, _), _) => {
                self.push(Instruction::FactorGradient, &[x[1 - side], grad])
            }
            (Code::Operator(Operator::Div, _), 0) => {
                self.push(Instruction::DividendGradient, &[x[1], grad])
            }
            (Code::Operator(Operator::Div, _), _) => {
                self.push(Instruction::DivisorGradient, &[x[0], x[1], grad])
            }
            (Code::Unary { function, keeps_output, .. }, _) => {
                let kept = if keeps_output { y } else { x[0] };
                self.push(Instruction::UnaryGradient(function as usize), &[kept, grad])
            }
            (Code::Binary(op, _), _) => {
                self.push(Instruction::BinaryGradient(op, side), &[x[0], x[1], grad])
            }
            (Code::Choose(_), _) => {
                let mut reads = [x[0], self.zero(), self.zero()];
                reads[side] = grad;
                self.push(Instruction::Choose, &reads)
            }
            _ => unreachable!("no gradient passes through it"),
        }
    }

    /// Makes one step of a sum and a product that nothing else reads.
    fn join_products(&mut self, results: &[usize]) {
        let mut readers = vec![0; self.0.len()];
        results.iter().for_each(|&value| readers[value] += 1);
        for (at, (_, reads)) in self.0.iter().enumerate().rev() {
            if readers[at] > 0 {
                reads.iter().for_each(|&value| readers[value] += 1);
            }
        }
        for at in 0..self.0.len() {
            let (Instruction::Operator(Operator::Add), &[a, b]) = (self.0[at].0, &self.0[at].1[..])
            else {
                continue;
            };
            let joined = [(b, a), (a, b)].into_iter().find_map(|(product, other)| {
                let (instruction, factors) = &self.0[product];
                let is_gradient = match instruction {
                    Instruction::Operator(Operator::Mul) if readers[product] == 1 => false,
                    Instruction::FactorGradient if readers[product] == 1 => true,
                    _ => return None,
                };
                Some((
                    Instruction::ProductPlus { is_gradient },
                    vec![factors[0], factors[1], other],
                ))
            });
            if let Some(joined) = joined {
                self.0[at] = joined;
            }
        }
    }

    /// Keeps the steps that the results need, and gives a register to another value once its own has
    /// been read for the last time.
    fn finish(mut self, results: Vec<usize>) -> Program {
        self.join_products(&results);
        let mut last_read: Vec<Option<usize>> = vec![None; self.0.len()];
        results.iter().for_each(|&value| last_read[value] = Some(usize::MAX));
        for (at, (_, reads)) in self.0.iter().enumerate().rev() {
            if last_read[at].is_some() {
                reads.iter().for_each(|&value| _ = last_read[value].get_or_insert(at));
            }
        }
        let is_number = |value: usize| matches!(self.0[value].0, Instruction::Number(_));
        let (mut loads, mut steps, mut free) = (Vec::new(), Vec::new(), Vec::new());
        let (mut register_of, mut registers) = (vec![0; self.0.len()], 0);
        for (at, (instruction, values)) in self.0.iter().enumerate() {
            if last_read[at].is_none() {
                continue;
            }
            let reused = if is_number(at) { None } else { free.pop() };
            register_of[at] = reused.unwrap_or(registers);
            registers += usize::from(reused.is_none());
            let instruction = match *instruction {
                Instruction::Load(source) => {
                    loads.push(source);
                    Instruction::Load(loads.len() - 1)
                }
                other => other,
            };
            let read =
                |side: usize| values.get(side).or(values.first()).map_or(0, |&v| register_of[v]);
            steps.push(Step { instruction, reads: [0, 1, 2].map(read), write: register_of[at] });
            for &value in values {
                if last_read[value] == Some(at) && !is_number(value) {
                    last_read[value] = Some(usize::MAX);
                    free.push(register_of[value]);
                }
            }
        }
        let stores = results.iter().map(|&value| register_of[value]).collect();
        let gates = steps.iter().any(|step| {
            matches!(
                step.instruction,
                Instruction::FactorGradient | Instruction::ProductPlus { is_gradient: true }
            )
        });
        Program { loads, steps, stores, registers, gates }
    }
}
