//! `grad!`, `vjp!` and `jvp!`: a sweep in the middle of a pass, whose own arithmetic is recorded.
//!
//! Every op in it is *named*: gradients to it and from it go through the sweep's inbox. That lets a
//! later gradient reach the values inside the function, to which generated code has no path.

pub(crate) mod point;

use std::panic::Location;

use gradwright_macros::rule;
use gradwright_tensor::Tensor;
use gradwright_tensor::internal::{Origin, Tag, set_tag, tag};

use self::point::{Point, Seed, Start};
use crate::model::index::ParamIndex;
use crate::ops::kernels::Kernels;
use crate::recording::{self, Progress, Scope, Uses, WithoutMeans};
use crate::runtime::collect::{Collect, LaneKind};
use crate::runtime::cotangent::Cotangent;
use crate::runtime::factored::Factored;
use crate::runtime::op::{Op, record_same};
use crate::runtime::pullback::{Boxed, Pullback};
use crate::runtime::rule::collecting;
use crate::runtime::sweep::{Derivative, Sweep};

/// The twin of the function that is differentiated.
type Twin<'a, P> = &'a mut dyn FnMut(&P) -> (Tensor, Boxed);

/// The pullback of a `grad!`: its function, and then the rules that it ran.
#[derive(Clone)]
pub struct Differentiated {
    name: &'static str,
    at: &'static Location<'static>,
    calls: Vec<Boxed>,
}

impl Pullback for Differentiated {
    fn back(self, d_out: Cotangent, sweep: &mut Sweep<'_>, d_inputs: &mut [Cotangent]) {
        let Self { name, at, calls } = self;
        assert!(
            !sweep.is_per_sample(),
            "{name} at {at}: per-sample gradients cannot pass through it"
        );
        calls.back(d_out, sweep, d_inputs);
    }
}

/// One of the macros in plain code. It has a pass of its own, which no other can see into.
#[track_caller]
pub fn derivative<P: Point, S: Seed<P>>(point: &P, seed: S, twin: Twin<'_, P>) -> S::Result {
    let _scope = Scope::pass(recording::is_training());
    recording::with(|recording| recording.progress.stands_alone = true);
    let variables = Variables { values: point.__tensors(), frozen: point.__frozen() };
    let (mut results, _) =
        differentiate(S::NAME, variables, seed.start(), &mut |x| twin(&point.__with(x)));
    if let Some(pass) = recording::with(|recording| recording.read_outside) {
        let origin = Origin::Lost { at: Location::caller(), pass };
        for result in &mut results {
            set_tag(result, Tag { origin, ..tag(result) });
        }
    }
    S::result(point, results)
}

/// The same in graph code, which may run outside a pass if it has only one body.
#[track_caller]
pub fn recorded_derivative<P: Point, S: Seed<P>>(
    point: &P,
    seed: S,
    twin: Twin<'_, P>,
) -> (S::Result, Differentiated) {
    if !recording::is_active() {
        let unused = Differentiated { name: S::NAME, at: Location::caller(), calls: Vec::new() };
        return (derivative(point, seed, twin), unused);
    }
    let variables = Variables { values: point.__tensors(), frozen: point.__frozen() };
    let (results, pullback) =
        differentiate(S::NAME, variables, seed.start(), &mut |x| twin(&point.__with(x)));
    (S::result(point, results), pullback)
}

struct Variables {
    values: Vec<Tensor>,
    frozen: Vec<bool>,
}

/// Has the next ops go by name, with these sweeps still to come.
fn record_for(sweeps: u16, saving: bool) {
    recording::with(|recording| {
        recording.progress = Progress { sweeps, naming: true, saving, ..recording.progress }
    });
}

#[track_caller]
fn differentiate(
    name: &'static str,
    Variables { values, frozen }: Variables,
    start: Start,
    twin: &mut dyn FnMut(Vec<Tensor>) -> (Tensor, Boxed),
) -> (Vec<Tensor>, Differentiated) {
    for x in &values {
        assert!(
            x.dtype().is_float(),
            "{name}: needs f32 or f64, not {} {:?}",
            x.dtype(),
            x.shape()
        );
    }
    let (outer, _whole) = (recording::with(|recording| recording.progress), WithoutMeans::start());
    let next_bit =
        |sweeps: u16| sweeps.checked_add(1).unwrap_or_else(|| panic!("{name}: nests too deep"));
    // A sweep back is linear in its seed, so a second sweep, through the first, goes forth.
    let second_bit = if let Start::Forth(_) = start { next_bit(outer.sweeps) } else { 0 };
    let bit = next_bit(outer.sweeps | second_bit);

    record_for(outer.sweeps | second_bit | bit, true);
    let (mut x, mut starts) = (Vec::new(), Vec::new());
    for (value, is_frozen) in values.iter().zip(frozen) {
        let (variable, start) = record_same(name, value, if is_frozen { 0 } else { bit });
        x.push(variable);
        starts.push(start);
    }
    let (y, function) = twin(x);
    let (y, end) = record_same(name, &y, 0);
    let mut calls: Vec<Boxed> = starts.iter().cloned().map(Boxed::new).collect();
    let function = vec![function, Boxed::new(end.clone())];
    calls.extend(function.iter().cloned());

    let results = match start {
        Start::Back(seed) => {
            let seed = checked_seed(name, "gives", &y, seed);
            record_for(outer.sweeps, outer.saving);
            sweep(bit, function, vec![(end, seed)], starts.iter().zip(&values), &mut calls)
        }
        Start::Forth(directions) => {
            record_for(outer.sweeps | second_bit, true);
            let (seed, start) = record_same(name, &y.zeros_like(), second_bit);
            calls.push(Boxed::new(start.clone()));
            let first = calls.len();
            let gradients =
                sweep(bit, function, vec![(end, seed)], starts.iter().zip(&values), &mut calls);
            let mut ends = Vec::new();
            for ((gradient, x), direction) in gradients.iter().zip(&values).zip(directions) {
                let (_, end) = record_same(name, gradient, 0);
                calls.push(Boxed::new(end.clone()));
                ends.push((end, checked_seed(name, "takes", x, Some(direction))));
            }
            record_for(outer.sweeps, outer.saving);
            sweep(second_bit, calls[first..].to_vec(), ends, [(&start, &y)].into_iter(), &mut calls)
        }
    };
    let mut outputs = Vec::new();
    for result in &results {
        let (output, op) = record_same(name, result, 0);
        calls.push(Boxed::new(op));
        outputs.push(output);
    }
    recording::with(|recording| recording.progress.naming = outer.naming);
    (outputs, Differentiated { name, at: Location::caller(), calls })
}

/// Sweeps `function` from the seed of each end, and adds the rules that it ran to `calls`. Gives the
/// gradient of each start, which has the shape of the tensor beside it.
#[track_caller]
fn sweep<'a>(
    bit: u16,
    function: Vec<Boxed>,
    ends: Vec<(Op, Tensor)>,
    starts: impl Iterator<Item = (&'a Op, &'a Tensor)>,
    calls: &mut Vec<Boxed>,
) -> Vec<Tensor> {
    let (mut sink, mut gradients) = (NoSink::default(), Vec::new());
    let mut sweep = Sweep::new(&mut sink, &[], Uses::default(), Vec::new());
    sweep.derivative = Some(Derivative { bit, add, sum_to });
    calls.extend(collecting(|| {
        for (end, seed) in ends {
            if end.info().passes_gradient && sweep.reaches(end.info().value) {
                sweep.post(end.info().value, 0, seed);
            }
        }
        function.back(Cotangent::default(), &mut sweep, &mut []);
        for (start, like) in starts {
            let arrived = start.arrived(Cotangent::default(), &mut sweep).pop();
            gradients.push(arrived.map_or_else(|| like.zeros_like(), |(_, gradient)| gradient));
        }
    }));
    sweep.finish();
    gradients
}

/// The seed that belongs to `like`, which the function `gives` or `takes`.
#[track_caller]
fn checked_seed(name: &str, verb: &str, like: &Tensor, seed: Option<Tensor>) -> Tensor {
    let describe =
        |x: &Tensor| format!("{} {:?} on {}", x.dtype().computed(), x.shape(), x.device());
    let Some(seed) = seed else {
        assert!(
            like.numel() == 1 && like.dtype().is_float(),
            "{name}: the function gives {}, and no float scalar. Reduce it with `.sum(..)`, or use `vjp!`",
            describe(like)
        );
        return like.ones_like();
    };
    let [needed, given] = [like, &seed].map(describe);
    assert!(needed == given, "{name}: the function {verb} {needed}, but the seed is {given}");
    seed
}

fn add(a: &Tensor, b: &Tensor) -> Tensor {
    rule!(|a| a + b).record(a)
}

fn sum_to(x: &Tensor, shape: &[usize]) -> Tensor {
    rule!(|x| x.summed_to(shape)).record(x)
}

/// The sweep of a `grad!` gives no parameter a gradient.
#[derive(Default)]
struct NoSink(ParamIndex);

impl Collect for NoSink {
    fn index(&self) -> &ParamIndex {
        &self.0
    }

    fn lanes(&self) -> LaneKind {
        LaneKind::Summed
    }

    fn add(&mut self, _: usize, _: usize, _: Factored) {
        unreachable!("it wants none");
    }
}
