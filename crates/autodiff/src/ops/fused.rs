//! The one twin of all fused ops: the device's own kernel, or else the twin of the composite.

use gradwright_tensor::internal::{Call, FUSED_INPUTS, Fused, GradientKernel, Wanted, into_dtype};

use super::definitions::composite;
use super::*;
use crate::recording::argument::Place;
use crate::recording::{self, WithoutMeans};
use crate::runtime::cotangent::Cotangent;
use crate::runtime::factored::Form;
use crate::runtime::inputs::Inputs;
use crate::runtime::op::record_list;
use crate::runtime::pullback::{Boxed, Pullback};
use crate::runtime::sweep::Sweep;

/// The pullback of a fused op.
#[derive(Clone)]
pub enum FusedOp {
    Fast(Op),
    Composite(Box<Composite>),
    /// A graph function with the op's own arguments.
    Restated(Boxed),
}

#[derive(Clone)]
pub struct Composite {
    pullback: Boxed,
    /// The place in the call of each of the op's inputs.
    places: Vec<Place>,
}

impl Pullback for FusedOp {
    fn back(self, d_out: Cotangent, sweep: &mut Sweep<'_>, d_inputs: &mut [Cotangent]) {
        let Composite { pullback, places } = match self {
            Self::Fast(op) => return op.back(d_out, sweep, d_inputs),
            Self::Restated(pullback) => return pullback.back(d_out, sweep, d_inputs),
            Self::Composite(composite) => *composite,
        };
        let mut d_composite = Cotangent::zeros::<2>();
        pullback.back(d_out, sweep, &mut d_composite);
        for (input, place) in places.into_iter().enumerate() {
            *place.in_call(d_inputs) += d_composite[1].take_part(input);
        }
    }
}

/// Runs and records `call`. `arguments` lists its inputs, in its order.
#[track_caller]
pub(super) fn record_fused(
    call: &Call<'_>,
    arguments: &[Argument<'_>],
    samples: SampleRule<'_>,
) -> (Tensor, FusedOp) {
    let (y, op, _) = record_with_extras(call, arguments, samples);
    (y, op)
}

/// Also gives the op's extras, unless they have yet to be computed by [`Call::extras`].
#[track_caller]
pub(super) fn record_with_extras(
    call: &Call<'_>,
    arguments: &[Argument<'_>],
    samples: SampleRule<'_>,
) -> (Tensor, FusedOp, Option<[Option<Tensor>; 2]>) {
    // `grad!` can see only into a composite.
    let may_be_fast = !recording::with(|recording| recording.progress.naming);
    let Some(fast) = (if may_be_fast { call.fast() } else { None }) else {
        samples.expect_apart(call.name, call.inputs.into_iter());
        let _whole = WithoutMeans::start();
        let (y, pullback) = call.widened(|call| composite::__graph(&call.op, call.inputs));
        let y = into_dtype(y, call.dtype());
        let places = arguments.iter().map(|argument| argument.place).collect();
        return (y, FusedOp::Composite(Box::new(Composite { pullback, places })), None);
    };
    let is_affine = matches!(
        call.op,
        Fused::TrailingNorm { .. }
            | Fused::GroupNorm { .. }
            | Fused::BatchNorm { .. }
            | Fused::BatchNormWith { .. }
    );
    let gradients = fast.gradients;
    let (y, op) = record_list(call.name, arguments, fast.output, samples, move |to| {
        if is_affine && to.is_per_sample() {
            give_by_sample(to, &gradients)
        } else {
            give_at_once(to, &gradients)
        }
    });
    (y, FusedOp::Fast(op), Some(fast.extras))
}

fn give_at_once(to: &mut Inputs<'_, '_>, gradients: &GradientKernel) {
    let mut inputs = [false; FUSED_INPUTS];
    inputs.iter_mut().zip(to.all()).for_each(|(wanted, input)| *wanted = to.needs(input));
    to.give_all(|grad| gradients(grad, Wanted { inputs, by_sample: false }));
}

/// For a norm, whose weight and bias must not be summed over the samples.
fn give_by_sample(to: &mut Inputs<'_, '_>, gradients: &GradientKernel) {
    for (at, input) in to.all().enumerate() {
        let wanted = Wanted { inputs: std::array::from_fn(|other| other == at), by_sample: true };
        to.give_opaque(input, &|grad| {
            (gradients(grad, wanted)[at].take().expect("it was asked for"), Form::Broadcast)
        });
    }
}
