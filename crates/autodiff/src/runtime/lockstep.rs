//! What keeps the backward passes of several ranks in step, whatever data each has.

use std::cell::Cell;

use gradwright_tensor::{Device, Tensor, with_device};

use super::op::{record_cut, record_same};
use super::pullback::Pullback;
use crate::Params;
use crate::recording::BACKWARD;
use crate::recording::argument::Argument;
use crate::recording::samples::SampleRule;

/// The name of the op of [`record_passed_over`].
pub const PASSED_OVER: &str = "an expert with no token";

thread_local! {
    static COLLECTIVES: Cell<u64> = const { Cell::new(0) };
}

/// Notes that this thread starts a collective. A recomputed function that does so is replayed even
/// if no gradient reaches it, because one may on another rank.
pub fn note_collective() {
    COLLECTIVES.set(COLLECTIVES.get() + 1);
}

pub(super) fn collectives() -> u64 {
    COLLECTIVES.get()
}

/// `x` as a value that the backward pass reaches. With `force`, it does so even for a constant.
#[track_caller]
pub fn record_reached(
    name: &'static str,
    x: &Tensor,
    force: bool,
) -> (Tensor, impl Pullback + use<>) {
    record_same(name, x, if force { BACKWARD } else { 0 })
}

/// Leaves word, for a report, that an expert was not run because no token chose it.
#[track_caller]
pub fn record_passed_over(expert: &dyn Params) -> impl Pullback + use<> {
    let params = expert.named_params();
    let arguments = Argument::items(0, params.iter().map(|(_, param)| param.or_placeholder()));
    let nothing = with_device(Device::Cpu, || Tensor::zeros([0]));
    record_cut(PASSED_OVER, &arguments, nothing, SampleRule::MIXED).1
}
