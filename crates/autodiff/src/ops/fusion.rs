//! Running and recording a `#[graph(fuse)]` function.
//!
//! Each output is an op of its own, with the inputs that it reads. One kernel finds the gradients
//! from all outputs, and each input takes its own through one of those ops.

use gradwright_tensor::internal::{
    Elementwise, FusedResults, Fusion, Listing, OperandValue, Samples, members,
};
use smallvec::SmallVec;

use super::arithmetic::IsTensor;
use super::*;
use crate::recording;
use crate::recording::argument::Place;
use crate::runtime::cotangent::{Cotangent, Lanes};
use crate::runtime::inputs::{Input, Inputs};
use crate::runtime::op::record_in_place;
use crate::runtime::outline::Outline;
use crate::runtime::pullback::Pullback;
use crate::runtime::sweep::Sweep;

/// A field of `self` in a fused body. Method resolution makes a tensor an input.
pub struct Field<'a, T: ?Sized>(pub &'a T);

pub trait TensorField {
    fn __fused_field(self) -> &'static Elementwise;
}

impl<T: IsTensor> TensorField for Field<'_, T> {
    fn __fused_field(self) -> &'static Elementwise {
        let OperandValue::Tensor(x) = self.0.value() else { unreachable!("a tensor") };
        Elementwise::input(x)
    }
}

pub trait OtherField<'a, T: ?Sized> {
    fn __fused_field(&self) -> &'a T;
}

impl<'a, T: ?Sized> OtherField<'a, T> for Field<'a, T> {
    fn __fused_field(&self) -> &'a T {
        self.0
    }
}

fn listed<R: FusedResults>(body: impl FnOnce() -> R) -> Option<Fusion> {
    let listing = Listing::start();
    body().with_parts(|results| Fusion::of(listing, results))
}

fn assembled<R: FusedResults>(outputs: Vec<Tensor>) -> R::Tensors {
    let mut outputs = outputs.into_iter();
    R::tensors(|| outputs.next().expect("there is one for each result"))
}

/// The results of a fused body in plain code. With `None`, the separate ops must run.
#[track_caller]
pub fn run_fused<R: FusedResults>(body: impl FnOnce() -> R) -> Option<R::Tensors> {
    Some(assembled::<R>(listed(body)?.run()))
}

/// The same in a pass. `positions` holds the place in the call of each tensor argument.
#[track_caller]
pub fn record_fused<R: FusedResults, P>(
    name: &'static str,
    positions: &[u8],
    body: impl FnOnce() -> R,
) -> Option<(R::Tensors, MaybeFused<P>)> {
    // `grad!` can see only into separate ops, and the search for a NaN should name one of them.
    let progress = recording::with(|recording| recording.progress);
    if progress.naming || progress.watching {
        return None;
    }
    let (outputs, call) = record_call(name, positions, listed(body)?, R::IS_ONE, progress.saving)?;
    Some((assembled::<R>(outputs), MaybeFused::Fused(call)))
}

#[track_caller]
fn record_call(
    name: &'static str,
    positions: &[u8],
    fusion: Fusion,
    is_one: bool,
    saving: bool,
) -> Option<(Vec<Tensor>, Box<FusedCall>)> {
    let inputs = fusion.inputs();
    let set_of = |test: &dyn Fn(&Tensor) -> bool| {
        inputs.iter().rev().fold(0, |set: u64, x| set << 1 | u64::from(test(x)))
    };
    let (wanted, batched) =
        (set_of(&takes_gradient), set_of(&|x| tag(x).samples != Samples::Shared));
    // Only separate ops can say where a gradient is cut, or that an output holds no samples.
    let is_whole = |[read, reached]: [u64; 2]| {
        read & !reached & wanted == 0 && (batched == 0 || read & batched != 0)
    };
    if !fusion.sources().all(is_whole) {
        return None;
    }
    let (mut outputs, mut ops) = (fusion.run(), SmallVec::<[(Op, u64); 2]>::new());
    for (output, [read, _]) in outputs.iter_mut().zip(fusion.sources()) {
        let argument = |at: usize| Argument {
            place: positions
                .get(at)
                .map_or(Place::BY_NAME, |&position| Place { position, item: None }),
            tensor: Some(&inputs[at]),
        };
        let arguments: SmallVec<[Argument<'_>; 8]> = members(read).map(argument).collect();
        let give = |_: &mut Inputs<'_, '_>| unreachable!("the call has taken its gradient");
        ops.push((record_in_place(name, &arguments, output, SampleRule::Elementwise, give), read));
    }
    let is_kept = saving && ops.iter().any(|(op, _)| op.info().passes_gradient);
    Some((outputs, Box::new(FusedCall { ops, fusion: is_kept.then_some(fusion), wanted, is_one })))
}

#[derive(Clone)]
pub struct FusedCall {
    /// The op of each output, with the inputs that it reads.
    ops: SmallVec<[(Op, u64); 2]>,
    fusion: Option<Fusion>,
    /// The inputs that take a gradient.
    wanted: u64,
    is_one: bool,
}

impl FusedCall {
    fn back(self, mut d_out: Cotangent, sweep: &mut Sweep<'_>, d_inputs: &mut [Cotangent]) {
        let mut arrived = SmallVec::<[Lanes; 2]>::new();
        for (at, (op, _)) in self.ops.iter().enumerate() {
            let own = if self.is_one { d_out.take() } else { d_out.take_part(at) };
            arrived.push(op.arrived_spread(own, sweep, &|_, _| true));
        }
        let mut lanes: SmallVec<[usize; 4]> =
            arrived.iter().flatten().map(|(lane, _)| *lane).collect();
        lanes.sort_unstable();
        lanes.dedup();
        for lane in lanes {
            let of_lane = arrived.iter().map(|all| all.iter().find(|own| own.0 == lane));
            let grads: SmallVec<[_; 4]> =
                of_lane.map(|found| found.map(|(_, grad)| grad)).collect();
            let fusion = self.fusion.as_ref().expect("an op with a gradient has saved");
            for (input, grad) in fusion.gradients(&grads, self.wanted) {
                let (op, read) =
                    self.ops.iter().find(|(_, read)| read >> input & 1 == 1).expect("one reads it");
                let edge = Input::at((read & ((1 << input) - 1)).count_ones() as usize);
                op.inputs(Lanes::new(), sweep, d_inputs).give_found(edge, lane, grad);
            }
        }
        drop(self.fusion);
        for (op, _) in self.ops.into_iter().rev() {
            op.back(Cotangent::default(), sweep, d_inputs);
        }
    }
}

/// The pullback of a fused function: of the one op, or of the separate ones.
#[derive(Clone)]
pub enum MaybeFused<P> {
    Fused(Box<FusedCall>),
    Separate(P),
}

impl<P: Pullback> Pullback for MaybeFused<P> {
    fn back(self, d_out: Cotangent, sweep: &mut Sweep<'_>, d_inputs: &mut [Cotangent]) {
        match self {
            Self::Fused(call) => call.back(d_out, sweep, d_inputs),
            Self::Separate(pullback) => pullback.back(d_out, sweep, d_inputs),
        }
    }

    fn outline(outline: &mut Outline) {
        outline.remark("(fused into one op)");
        P::outline(outline);
    }
}
