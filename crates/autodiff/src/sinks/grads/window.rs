//! Averaging the micro-batches between two steps.

use std::panic::Location;

use gradwright_tensor::internal::scale_in_place;

use super::basis::Basis;
use super::{Entry, Grads};
use crate::recording::means::{Kind, LazyMeans, Mean, Means};
use crate::runtime::collect::PassInfo;

/// How the passes since the last step are combined.
#[derive(Clone, Debug, Default)]
pub(super) struct Window {
    is_averaging: bool,
    open: Open,
    basis: Basis,
    /// The means of the first pass that was simply added.
    first: Option<LazyMeans>,
    /// Whether a step has taken gradients since the last micro-batch was opened.
    has_stepped: bool,
}

/// The micro-batch that the next pass belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Open {
    #[default]
    None,
    /// From `batch`.
    Counted { weight: f64, passes: u16 },
    /// From `weigh`.
    Chosen,
}

/// What one gradient is a mean over.
#[derive(Clone, Copy, Debug)]
pub(super) struct Share {
    /// The samples so far, unless it is a plain sum.
    count: Option<usize>,
    /// The weight of the micro-batches before the open one.
    closed: f64,
    /// The weight of the open one.
    open: Option<f64>,
    /// The factor for its passes.
    pub factor: f64,
    /// Whether the weights include micro-batches that gave no gradient here and served another step.
    pub is_stale: bool,
}

impl Default for Share {
    fn default() -> Self {
        Self { count: None, closed: 0.0, open: None, factor: 1.0, is_stale: false }
    }
}

impl Share {
    fn total(&self) -> f64 {
        self.closed + self.open.unwrap_or(0.0)
    }
}

impl Entry {
    /// Gives the open micro-batch, which has added nothing yet, another weight.
    fn reweigh(&mut self, weight: f64) {
        let before = self.share.total();
        self.share.open = Some(weight);
        let total = self.share.total();
        if let Some(grad) = self.grad.as_mut().filter(|_| before != total && total > 0.0) {
            scale_in_place(grad.elements_mut(), before / total);
        }
        self.share.factor = if weight > 0.0 { weight / total } else { 0.0 };
    }
}

impl Window {
    pub fn clear(&mut self) {
        *self = Self { is_averaging: self.is_averaging, ..Self::default() };
    }

    pub fn note_step(&mut self) {
        (self.has_stepped, self.open, self.basis, self.first) =
            (true, Open::None, Basis::default(), None);
    }
}

impl Grads {
    /// Makes each pass a micro-batch that weighs what its loss divides by. The gradients are then
    /// always those of one mean over all the samples, tokens or class weights so far.
    ///
    /// The loss must be a mean, or a sum of multiples of means whose divisors keep their proportion.
    /// For any other, open its micro-batch with [`batch`](Self::batch) or [`weigh`](Self::weigh).
    #[must_use]
    pub fn averaging(mut self) -> Self {
        self.window.is_averaging = true;
        self
    }

    /// Opens a micro-batch whose loss is a mean over `count` samples or tokens.
    ///
    /// The passes until the next call all belong to it. The gradients are always the mean over the
    /// samples so far, so unequal micro-batches give exactly the gradient of the whole batch. With
    /// a count of 0 the passes add nothing. Call it at any time before `backward`, so the count may
    /// come from the forward pass.
    ///
    /// A lone cross-entropy weighs what it divides by, so ignored labels and class weights need no
    /// care. For any other mean, `backward` panics if the counts contradict its divisors.
    #[track_caller]
    pub fn batch(&mut self, count: usize) {
        self.open("Grads::batch", count, count as f64);
        self.window.open = Open::Counted { weight: count as f64, passes: 0 };
    }

    /// Opens a micro-batch of exactly this weight, whatever its loss divides by. With a weight of 1
    /// for each, the gradients are the plain mean over the micro-batches.
    #[track_caller]
    pub fn weigh(&mut self, weight: f64) {
        assert!(
            (0.0..f64::INFINITY).contains(&weight),
            "Grads::weigh: the weight must be finite and 0 or more, not {weight}"
        );
        self.open("Grads::weigh", usize::from(weight > 0.0), weight);
        self.window.open = Open::Chosen;
    }

    /// Turns a sum into a mean, when the passes so far summed their losses over `count` samples or
    /// tokens in all. With a count of 0 the gradients become absent.
    #[track_caller]
    pub fn divide(&mut self, count: usize) {
        self.expect_whole("Grads::divide");
        assert!(
            self.entries.iter().all(|entry| entry.share.count.is_none()),
            "Grads::divide: the gradients are already a mean, after `batch` or `divide`"
        );
        for slot in self.index.slots() {
            match &mut self.entries[slot].grad {
                Some(grad) if count > 0 => scale_in_place(grad.elements_mut(), 1.0 / count as f64),
                _ => self.set_slot(slot, None),
            }
            self.set_count(slot, Some(count));
        }
        self.window.basis = Basis::default();
    }

    #[track_caller]
    fn open(&mut self, op: &str, count: usize, weight: f64) {
        self.expect_whole(op);
        let is_sum = |entry: &Entry| entry.grad.is_some() && entry.share.count.is_none();
        if let Some(slot) = self.entries.iter().position(is_sum) {
            panic!(
                "{op}: `{}` already holds a gradient with no sample count. Open a micro-batch before \
                 the first backward of a window",
                self.index.name(slot)
            );
        }
        self.ranks.note_local_change();
        self.window.basis.settle();
        let has_stepped = std::mem::take(&mut self.window.has_stepped);
        for entry in &mut self.entries {
            let share = &mut entry.share;
            (share.closed, share.open) = (share.total(), None);
            share.is_stale |= has_stepped && share.closed > 0.0 && entry.grad.is_none();
            share.count = Some(share.count.unwrap_or(0) + count);
            entry.reweigh(weight);
        }
    }

    /// Gives a pass its weight. Returns whether that changed what is held.
    #[track_caller]
    pub(super) fn weigh_pass(&mut self, pass: &PassInfo<'_>) -> bool {
        let Some(means) = &pass.means[0] else { return false };
        let Window { is_averaging, open, basis, first, .. } = &mut self.window;
        let weight = match *open {
            Open::None if *is_averaging => basis.add_averaged(&means.read()).map(Some),
            Open::None => {
                if self.ranks.are_joined() {
                    basis.add_unweighed(&means.read());
                }
                if first.as_ref().is_none_or(
                    |first| matches!(first, LazyMeans::Known(means) if means.is_empty()),
                ) {
                    *first = Some(means.clone());
                }
                Ok(None)
            }
            Open::Chosen => basis.add_chosen().map(|()| None),
            Open::Counted { weight: 0.0, .. } => Ok(None),
            Open::Counted { weight, passes } => {
                basis.add_counted(&means.read(), weight, passes).map(|right| {
                    *open = Open::Counted { weight: right, passes: passes.wrapping_add(1) };
                    (right != weight).then_some(right)
                })
            }
        };
        match (weight, self.window.open) {
            (Err(why), _) => panic!("backward: {why}"),
            (Ok(Some(weight)), Open::None) => self.open("backward", weight.ceil() as usize, weight),
            (Ok(Some(weight)), _) => {
                self.entries.iter_mut().for_each(|entry| entry.reweigh(weight))
            }
            (Ok(None), _) => {
                let is_divided = |Entry { grad, share, .. }: &Entry| {
                    grad.is_some() && share.count.is_some() && share.open.is_none()
                };
                assert!(
                    !pass.read.iter().any(|&slot| is_divided(&self.entries[slot])),
                    "backward: the gradients are already a mean, after `divide`. Step first, or \
                     open the next micro-batch with `batch`"
                );
                return false;
            }
        }
        true
    }

    pub(in crate::sinks) fn has_open_batch(&self) -> bool {
        self.window.open != Open::None
    }

    /// What the gradients are a mean over, as far as that is known: their count, or else what the
    /// first loss divided by.
    pub(in crate::sinks) fn as_one_mean(&self, at: &Location<'_>) -> LazyMeans {
        match self.entries.first().map(|entry| entry.share).filter(|share| share.count.is_some()) {
            Some(share) => LazyMeans::Known([Mean::new(at, Kind::Mean, share.total())].into()),
            None => self.window.first.clone().unwrap_or(LazyMeans::Known(Means::new())),
        }
    }
}

#[doc(hidden)]
impl Grads {
    /// The samples that a gradient is the mean over, or `None` if it is a plain sum.
    pub fn count(&self, slot: usize) -> Option<usize> {
        self.entries[slot].share.count
    }

    /// What those samples weigh.
    pub fn weight(&self, slot: usize) -> f64 {
        self.entries[slot].share.total()
    }

    /// What the open micro-batch weighs.
    pub fn open_weight(&self) -> Option<f64> {
        self.entries.first()?.share.open
    }

    /// Makes a gradient a finished mean over `count` samples, or a plain sum.
    pub fn set_count(&mut self, slot: usize, count: Option<usize>) {
        self.entries[slot].share =
            Share { count, closed: count.unwrap_or(0) as f64, ..Share::default() };
        self.window.open = Open::None;
    }

    pub fn basis(&mut self) -> &mut Basis {
        &mut self.window.basis
    }
}
