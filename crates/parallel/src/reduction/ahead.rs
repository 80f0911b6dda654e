//! Gradients that reach their rank during the backward pass, ahead of the reduction: those of sharded
//! parameters, a block at a time, and those of experts, which arise there.
//!
//! What each rank will weigh in the reduction is known, up to one divisor, when a pass begins. So the
//! owner keeps the weighted sum over ranks and passes, and the reduction only divides it.

use std::sync::Arc;

use gradwright_autodiff::__internal::tensor::{add_scaled, scale_in_place, widen};
use gradwright_autodiff::__internal::{Basis, Collect, Factored, Home, ParamIndex};
use gradwright_autodiff::{Grads, Tensor};

use crate::World;
use crate::error::{Error, Result};
use crate::transport::wire::{DTYPES, NO_DTYPE, dtype_of, word_of};
use crate::transport::{Combine, WirePart};

const BEGINNING: &str = "the start of a backward pass, which every rank must run";
const SENDING: &str = "the sending of a block's gradients";
const REDUCTION: &str = "the reduction of gradients";

/// Factors whose ratio is this near to 1 differ by rounding.
const SAME: f64 = 1e-6;

pub(super) struct Ahead {
    world: World,
    /// For each slot.
    homes: Vec<Option<Arc<Home>>>,
    /// What each rank weighs in the running pass.
    weights: Vec<f64>,
    window: Window,
}

/// What has happened since the gradients were last reduced or cleared.
struct Window {
    /// For each slot, this rank's gradient of the running pass, until it is sent.
    unsent: Vec<Option<Tensor>>,
    /// For each slot that this rank holds, the weighted sum over ranks and passes.
    sums: Vec<Option<Tensor>>,
    /// The factor that the sums have put on each rank's own weights, once it has weighed something.
    factors: Vec<Option<f64>>,
    passes: u64,
    /// Whether those were micro-batches with a weight.
    is_counted: bool,
}

impl Window {
    fn new(slots: usize, ranks: usize) -> Self {
        let (unsent, sums) = (vec![None; slots], vec![None; slots]);
        Self { unsent, sums, factors: vec![None; ranks], passes: 0, is_counted: false }
    }

    /// Brings the sums to the factors that the passes so far imply, which are relative to the largest.
    fn rescale(&mut self, factors: &[f64]) -> Result<()> {
        let ratios = self.factors.iter().zip(factors).filter_map(|(old, new)| Some(new / (*old)?));
        let ratios: Vec<f64> = ratios.collect();
        let Some(&first) = ratios.first() else { return Ok(()) };
        if !ratios.iter().all(|ratio| (ratio - first).abs() <= SAME * first) {
            return Err(Error::Mismatch(
                "this pass changes what the ranks weighed in an earlier one, whose gradients have \
                 been added up already. Use one loss for all passes before a step, or choose the \
                 weights yourself with `weigh`"
                    .to_owned(),
            ));
        }
        if first != 1.0 {
            self.sums.iter_mut().flatten().for_each(|sum| scale_in_place(sum, first));
            self.factors.iter_mut().flatten().for_each(|factor| *factor *= first);
        }
        Ok(())
    }
}

impl Ahead {
    /// `None` if every rank holds all of the model.
    pub fn new(world: &World, index: &ParamIndex) -> Option<Self> {
        let homes: Vec<_> = index.slots().map(|slot| index.life(slot).home()).collect();
        let window = Window::new(homes.len(), world.size());
        let is_needed = homes.iter().any(Option::is_some);
        is_needed.then(|| Self { world: world.clone(), homes, weights: Vec::new(), window })
    }

    pub fn takes(&self, slot: usize) -> bool {
        self.homes[slot].is_some()
    }

    /// Whether a gradient is worth computing, if this rank's own weight does not decide that.
    pub fn wants(&self, slot: usize) -> Option<bool> {
        let is_expert = self.homes[slot].as_ref().is_some_and(|home| home.is_expert);
        is_expert.then(|| self.weights.iter().any(|&weight| weight > 0.0))
    }

    /// Whether any rank has weighed something.
    pub fn has_weight(&self) -> bool {
        self.window.factors.iter().any(Option::is_some)
    }

    /// Learns what each rank weighs in the pass that `grads` has just begun.
    pub fn begin(&mut self, grads: &mut Grads, basis: &Basis) -> Result<()> {
        self.forget_if_cleared(grads);
        grads.ranks_mut().has_sent_ahead = true;
        let weight = grads.open_weight();
        let mut words = vec![weight.unwrap_or(1.0).to_bits()];
        basis.write(&mut words);
        let words = self.meet(BEGINNING, weight.is_some(), words)?;

        let bases: Vec<Basis> = words.iter().map(|words| Basis::read(&mut &words[1..])).collect();
        let factors = Basis::of_ranks(&bases).map_err(Error::Mismatch);
        let factors = factors.and_then(|all| self.window.rescale(&all).map(|()| all));
        self.weights.clear();
        for (rank, factor) in factors.map_err(|e| self.world.fail(e))?.into_iter().enumerate() {
            self.weights.push(f64::from_bits(words[rank][0]) * factor);
            if self.weights[rank] > 0.0 {
                self.window.factors[rank] = Some(factor);
            }
        }
        (self.window.passes, self.window.is_counted) = (self.window.passes + 1, weight.is_some());
        Ok(())
    }

    /// Takes a contribution. That of an expert is the mean over the ranks of this pass.
    pub fn add(&mut self, slot: usize, grad: Factored) {
        match self.homes[slot].as_ref().is_some_and(|home| home.is_expert) {
            true => grad.add_to(&mut self.window.sums[slot], self.weights.iter().sum()),
            false => grad.add_to(&mut self.window.unsent[slot], 1.0),
        }
    }

    /// Adds what the ranks have for these slots to the sums of their owners, and frees it.
    pub fn send(&mut self, index: &ParamIndex, slots: impl Iterator<Item = usize>) -> Result<()> {
        let sharded = |slot: usize| self.homes[slot].as_ref().filter(|home| !home.is_expert);
        let mut parts = Vec::new();
        for (slot, home) in slots.filter_map(|slot| Some((slot, sharded(slot)?))) {
            let mut value = self.window.unsent[slot].take();
            value.iter_mut().for_each(widen);
            let (device, shape) = (index.life(slot).device(), index.shape(slot));
            parts.push((slot, WirePart::sent_by(home.rank, value, device, DTYPES[0], shape)));
        }
        let Some((first, _)) = parts.first() else { return Ok(()) };
        let call = format!("{SENDING}\n{} tensors from `{}`", parts.len(), index.name(*first));
        let weights = self.weights.clone();
        let sent = self.world.run(SENDING, move |world| reduce(world, call, &weights, parts))?;
        for (slot, part) in sent.into_iter().filter(|(_, part)| part.is_for(self.world.rank())) {
            match &mut self.window.sums[slot] {
                Some(sum) => add_scaled(sum, &part.into_value(), 1.0),
                none => *none = part.value,
            }
        }
        Ok(())
    }

    /// Starts a reduction.
    pub fn close(&mut self, grads: &mut Grads) -> Result<()> {
        self.forget_if_cleared(grads);
        grads.ranks_mut().has_sent_ahead = false;
        let is_counted = self.window.passes > 0 && grads.open_weight().is_some();
        self.meet(REDUCTION, is_counted, Vec::new()).map(drop)
    }

    /// A slot's whole gradient, given what its bucket has brought and what that was divided by.
    pub fn complete(&mut self, slot: usize, rest: Option<Tensor>, divisor: f64) -> Option<Tensor> {
        let Some(mut sum) = self.window.sums[slot].take() else { return rest };
        scale_in_place(&mut sum, divisor.recip());
        rest.iter().for_each(|rest| add_scaled(&mut sum, rest, 1.0));
        Some(sum)
    }

    fn forget_if_cleared(&mut self, grads: &Grads) {
        if !grads.ranks().has_sent_ahead {
            self.window = Window::new(grads.index().slots().len(), self.world.size());
        }
    }

    /// Checks that all ranks are at one point of one window, and returns each rank's words.
    fn meet(&self, name: &'static str, is_counted: bool, words: Vec<u64>) -> Result<Vec<Vec<u64>>> {
        let Window { passes, is_counted: was_counted, .. } = self.window;
        let count = match is_counted {
            true => "a count from `batch`",
            false => "no count from `batch`, which takes 0 for no data",
        };
        let call = format!("{name}\n{passes} passes since the last step or `clear`\n{count}");
        self.world.run(name, move |world| {
            let words = world.link().agree(call, words)?;
            match passes > 0 && is_counted != was_counted {
                true => Err(Error::Mismatch(
                    "the gradients hold a pass with no sample count. Open a micro-batch before the \
                     first backward of a window"
                        .to_owned(),
                )),
                false => Ok(words),
            }
        })
    }
}

/// Sums the parts that some rank has, over those ranks, and returns them.
fn reduce(
    world: &World,
    call: String,
    weights: &[f64],
    parts: Vec<(usize, WirePart)>,
) -> Result<Vec<(usize, WirePart)>> {
    let dtype = |part: &WirePart| part.value.as_ref().map_or(NO_DTYPE, |x| word_of(x.dtype()));
    let dtypes = world.link().agree(call, parts.iter().map(|(_, part)| dtype(part)).collect())?;
    let mut by_dtype = DTYPES.map(|_| (Vec::new(), Vec::new()));
    for (at, (slot, mut part)) in parts.into_iter().enumerate() {
        let given = |rank: usize| dtype_of(dtypes[rank][at]).filter(|_| weights[rank] > 0.0);
        let Some(dtype) = (0..world.size()).find_map(given) else { continue };
        if (0..world.size()).filter_map(given).any(|other| other != dtype) {
            return Err(Error::Mismatch("a block's gradient is f32 and f64".to_owned()));
        }
        part.dtype = dtype;
        part.weights = (0..world.size()).map(|r| given(r).map_or(0.0, |_| weights[r])).collect();
        let (slots, parts) = &mut by_dtype[word_of(dtype) as usize];
        slots.push(slot);
        parts.push(part);
    }
    let mut sent = Vec::new();
    for (slots, mut parts) in by_dtype.into_iter().filter(|(slots, _)| !slots.is_empty()) {
        world.link().reduce(&mut parts, Combine::Sum)?;
        sent.extend(slots.into_iter().zip(parts));
    }
    Ok(sent)
}
