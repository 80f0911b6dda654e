//! Handing gradients to a step, and refusing those that no step should use.

use std::collections::BTreeMap;

use gradwright_tensor::internal::{all_finite, check_finite_on_device};
use gradwright_tensor::{Device, Tensor};
use rustc_hash::FxHashSet;

use super::{Entry, Grads};
use crate::sinks::held::Held;
use crate::{Param, Params};

/// Which passes have added gradients. Each has a bit, and the 65th takes that of the first.
#[derive(Clone, Debug, Default)]
pub(super) struct Passes {
    current: u32,
    /// Those from which a step has taken a gradient since the last pass began.
    stepped: u64,
    state: State,
    /// The slots whose gradients may outlast the step of another part.
    carried: FxHashSet<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    #[default]
    Between,
    /// A backward has begun, and changed nothing yet.
    Begun,
    /// It has changed something, and not ended. Seen from outside, it panicked.
    Halfway,
}

/// Which passes one gradient comes from.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Leftover {
    passes: u64,
    /// Whether one of them has served the step of another part.
    is_left_over: bool,
    /// Whether a later one has then been added to it.
    is_mixed_in: bool,
}

impl Passes {
    pub fn clear(&mut self) {
        (self.stepped, self.state) = (0, State::Between);
    }

    pub fn begin<'a>(&mut self, held: impl Iterator<Item = &'a mut Leftover>, has_changed: bool) {
        let stepped = std::mem::take(&mut self.stepped);
        held.for_each(|held| held.is_left_over |= held.passes & stepped != 0);
        self.current = (self.current + 1) % u64::BITS;
        self.state = if has_changed { State::Halfway } else { State::Begun };
    }

    pub fn add_to(&mut self, held: &mut Leftover) {
        held.passes |= 1 << self.current;
        held.is_mixed_in |= held.is_left_over;
        if self.state == State::Begun {
            self.state = State::Halfway;
        }
    }

    pub fn end(&mut self) {
        self.state = State::Between;
    }
}

impl Grads {
    /// Removes and returns a parameter's gradient, and forgets its sample count.
    #[track_caller]
    pub fn take(&mut self, param: &Param) -> Option<Tensor> {
        let slot = self.slot_of("Grads::take", param);
        if let Some(why) = self.refusal_to_take() {
            panic!("step: {why}");
        }
        self.take_slot(slot)
    }

    /// Lets the gradients of `part` add up over several steps of the rest of the model, from now on.
    ///
    /// Without this a step refuses a gradient that was left over from a pass whose other gradients
    /// have been stepped on, and that a later pass has added to.
    #[track_caller]
    pub fn carry_over(&mut self, part: &(impl Params + ?Sized)) {
        self.passes.carried.extend(self.index.slots_of("Grads::carry_over", part));
    }

    fn refusal_to_take(&self) -> Option<&'static str> {
        self.refusal_to_use().or(self.ranks.refusal_to_step()).or(self.privacy.refusal_to_step())
    }

    fn refusal_to_use(&self) -> Option<&'static str> {
        (self.passes.state == State::Halfway).then_some(
            "a backward into these gradients panicked halfway, so they hold only a part of it. Call \
             `clear()` first",
        )
    }
}

#[doc(hidden)]
impl Grads {
    /// Panics if a backward stopped halfway.
    #[track_caller]
    pub fn expect_whole(&self, op: &str) {
        if let Some(why) = self.refusal_to_use() {
            panic!("{op}: {why}");
        }
    }

    /// Why an optimizer may not step on the gradients in these slots, as far as the host can tell.
    pub fn refusal_to_step(&self, slots: impl Iterator<Item = usize> + Clone) -> Option<String> {
        if let Some(why) = self.refusal_to_take() {
            return Some(why.to_owned());
        }
        let mut has_gradient = false;
        for slot in slots.clone() {
            let (Some(grad), name) = (self.elements(slot), self.index.name(slot)) else { continue };
            has_gradient = true;
            if self.entries[slot].leftover.is_mixed_in && !self.passes.carried.contains(&slot) {
                return Some(format!(
                    "the gradient of `{name}` includes one that was left over from a pass for the \
                     step of another part of the model. Confine that pass with `.only(&part)`, or \
                     call `grads.carry_over(&part)` if the gradient is meant to add up"
                ));
            }
            if grad.device() == Device::Cpu && !all_finite(grad) {
                return Some(format!(
                    "the gradient of `{name}` holds a NaN or an infinity. Nothing has changed: skip \
                     the batch with `grads.clear()`, and find the cause with `hooks::find_non_finite`"
                ));
            }
        }
        let elsewhere =
            slots.filter(|_| !has_gradient).find(|&s| self.index.life(s).awaits_step())?;
        Some(format!(
            "there is no gradient to step on, but another sink holds one for `{}`. If that is a \
             `Jacobian`, `aggregate` it into these gradients first",
            self.index.name(elsewhere)
        ))
    }

    /// For each device that holds gradients in these slots, whether all of those are finite. The step
    /// must change nothing there unless they are, and the next wait then panics.
    #[track_caller]
    pub fn guards(&self, slots: impl Iterator<Item = usize>) -> BTreeMap<Device, Tensor> {
        let mut held = BTreeMap::<Device, (Vec<&Tensor>, Vec<String>)>::new();
        for slot in slots {
            let Some(grad) = self.elements(slot).filter(|grad| grad.device() != Device::Cpu) else {
                continue;
            };
            let (grads, names) = held.entry(grad.device()).or_default();
            grads.push(grad);
            names.push(self.index.name(slot).to_owned());
        }
        let mut guards = BTreeMap::new();
        for (device, (grads, names)) in held {
            let message = move |at: usize| {
                format!(
                    "step: the gradient of `{}` held a NaN or an infinity, so that step changed no weight \
                     there. Find the cause with `hooks::find_non_finite`",
                    names[at]
                )
            };
            guards.insert(device, check_finite_on_device(&grads, message));
        }
        guards
    }

    /// [`take`](Self::take), once a step has been allowed.
    #[inline]
    pub fn take_slot(&mut self, slot: usize) -> Option<Tensor> {
        self.take_held(slot).map(Held::into_tensor)
    }

    /// The same if the gradient is held as a few rows: their numbers and values. Any other stays.
    #[inline]
    pub fn take_rows_if(
        &mut self,
        slot: usize,
        wanted: impl FnOnce() -> bool,
    ) -> Option<(Tensor, Tensor)> {
        let Some(Held::Rows(rows)) = self.held(slot) else { return None };
        let rows = wanted().then(|| (rows.index(), rows.values.clone()))?;
        self.take_held(slot);
        Some(rows)
    }

    #[inline]
    fn take_held(&mut self, slot: usize) -> Option<Held> {
        let Entry { grad, share, leftover, is_unclipped, holder } = &mut self.entries[slot];
        self.passes.stepped |= leftover.passes;
        (*share, *leftover, *is_unclipped, *holder) = Default::default();
        self.window.note_step();
        self.privacy.note_step();
        grad.take()
    }
}
