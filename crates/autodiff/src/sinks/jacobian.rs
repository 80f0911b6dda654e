//! The sink that keeps each loss's gradient apart.

use gradwright_tensor::{DType, Device, Tensor, cat, with_device};

use super::grams::grams_and_squares;
use super::held::{Family, Held};
use super::{Sink, as_gradient};
use crate::model::index::ParamIndex;
use crate::recording::exposure::Exposure;
use crate::recording::means::{Kind, LazyMeans, Mean};
use crate::runtime::collect::{Collect, LaneKind, PassInfo};
use crate::runtime::factored::Factored;
use crate::{Grads, Params};

/// One gradient for each loss, from one sweep that visits each op once.
///
/// A head runs only its own loss. A shared layer runs all that reach it as one stacked product. The
/// gradients of a wide linear layer stay as thin factors until they are read, and aggregating does
/// not read them.
#[derive(Clone, Debug)]
pub struct Jacobian {
    rows: Vec<Grads>,
    /// For each slot, whether the user declared it shared.
    shared: Option<Vec<bool>>,
    /// The sum of the parameters' versions at the last pass, until that is aggregated or cleared.
    filled_at: Option<u64>,
    exposure: Exposure,
}

impl Jacobian {
    /// No gradients yet, for passes with this many losses over one model or a tuple of them.
    #[track_caller]
    pub fn new(model: &(impl Params + ?Sized), losses: usize) -> Self {
        assert!(losses > 0, "Jacobian::new: needs at least 1 loss");
        let rows = vec![Grads::new(model); losses];
        Self { rows, shared: None, filled_at: None, exposure: Exposure::default() }
    }

    /// Averages each loss's gradient over the passes, by that loss's own divisors. See
    /// [`Grads::averaging`].
    #[must_use]
    pub fn averaging(self) -> Self {
        Self { rows: self.rows.into_iter().map(Grads::averaging).collect(), ..self }
    }

    /// Declares the parameters that the losses share, such as a trunk. Without this they are those
    /// that hold gradients from several losses, which cannot be told when a loss has no samples.
    #[must_use]
    #[track_caller]
    pub fn sharing(mut self, part: &(impl Params + ?Sized)) -> Self {
        let slots = self.index().slots_of("Jacobian::sharing", part);
        self.shared = Some(self.index().slots().map(|slot| slots.contains(&slot)).collect());
        self
    }

    /// Whether a slot is shared. `None` if that was not declared and one loss alone gave it a
    /// gradient, while another gave none anywhere.
    #[doc(hidden)]
    pub fn is_shared(&self, slot: usize) -> Option<bool> {
        if let Some(shared) = &self.shared {
            return Some(shared[slot]);
        }
        let is_empty = |row: &Grads| self.index().slots().all(|slot| row.held(slot).is_none());
        match self.held(slot).count() {
            1 if self.rows.iter().any(is_empty) => None,
            losses => Some(losses > 1 || losses == self.loss_count()),
        }
    }

    /// The number of losses.
    pub fn loss_count(&self) -> usize {
        self.rows.len()
    }

    /// The gradients of one loss.
    #[track_caller]
    pub fn row(&self, loss: usize) -> &Grads {
        &self.rows[self.checked(loss)]
    }

    /// The gradients of one loss, to edit.
    #[track_caller]
    pub fn row_mut(&mut self, loss: usize) -> &mut Grads {
        let loss = self.checked(loss);
        &mut self.rows[loss]
    }

    /// Opens a micro-batch, with a count for each loss. See [`Grads::batch`].
    #[track_caller]
    pub fn batch(&mut self, counts: &[usize]) {
        let (needed, given) = (self.loss_count(), counts.len());
        assert!(
            needed == given,
            "Jacobian::batch: needs a count for each of {needed} losses, not {given}"
        );
        for (row, &count) in self.rows.iter_mut().zip(counts) {
            row.batch(count);
        }
    }

    /// Drops every gradient and sample count.
    pub fn clear(&mut self) {
        self.rows.iter_mut().for_each(Grads::clear);
        (self.filled_at, self.exposure) = (None, Exposure::default());
    }

    /// Clears this, and adds what was made of it to `grads` as one pass, weighed like any other.
    #[doc(hidden)]
    #[track_caller]
    pub fn hand_over(&mut self, combined: Vec<(usize, Tensor)>, grads: &mut Grads) {
        let at = std::panic::Location::caller();
        // The losses may count different things, so this cannot contradict a count from the user.
        let rows = self.rows.iter().filter(|_| !grads.has_open_batch());
        let mean = LazyMeans::of(rows.map(|row| row.as_one_mean(at)).collect(), move |rows| {
            let first =
                |means: &[Mean]| means.iter().find(|mean| mean.kind != Kind::Sum).map(Mean::total);
            let divisor = rows.filter_map(|means| first(&means)).reduce(f64::max);
            divisor.map(|divisor| Mean::new(at, Kind::Mean, divisor)).into_iter().collect()
        });
        let was_unreduced = grads.ranks().is_unreduced();
        let read: Vec<usize> = combined.iter().map(|(slot, _)| *slot).collect();
        let means = [Some(mean)];
        grads.begin(&PassInfo { lanes: 1, read: &read, means: &means, exposure: self.exposure });
        // A Jacobian that the ranks have reduced gives the same result on each.
        let is_reduced = self.rows[0].ranks().are_joined();
        self.clear();
        for (slot, grad) in combined {
            if grads.wants(slot, 0) {
                grads.add(slot, 0, Factored::whole(grad));
            }
        }
        grads.end();
        if is_reduced && !was_unreduced {
            grads.ranks_mut().agree();
        }
    }

    /// A `[losses, values]` matrix: each row is all parameters' gradients, flattened and joined in
    /// declaration order, with zeros where one is absent.
    pub fn stacked(&self) -> Tensor {
        let index = self.index();
        let mut present = self.rows.iter().flat_map(Grads::iter);
        let like = present
            .next()
            .map_or((DType::F32, Device::Cpu), |(_, grad)| (grad.dtype(), grad.device()));
        let (dtype, device) = like;
        let rows = self.rows.iter().map(|row| {
            let flat = index.slots().map(|slot| {
                let shape = [1, index.shape(slot).iter().product()];
                match row.slot(slot) {
                    Some(grad) => grad.reshape(shape).to_dtype(dtype).to(device),
                    None => Tensor::full(shape, 0.0, dtype),
                }
            });
            cat(&flat.chain([Tensor::full([1, 0], 0.0, dtype)]).collect::<Vec<_>>(), 1)
        });
        as_gradient(cat(&with_device(device, || rows.collect::<Vec<_>>()), 0))
    }

    /// The `f64` matrix of inner products between the losses' gradients over `part` of the model. It
    /// is on the host.
    #[track_caller]
    pub fn gramian(&self, part: &(impl Params + ?Sized)) -> Tensor {
        self.gramian_over(&self.index().slots_of("Jacobian::gramian", part), &[]).0
    }

    /// The [Gramian](Self::gramian) over the [shared](Self::sharing) parameters.
    pub fn shared_gramian(&self) -> Tensor {
        let shared = self.index().slots().filter(|&slot| self.is_shared(slot) == Some(true));
        self.gramian_over(&shared.collect::<Vec<_>>(), &[]).0
    }

    /// The Gramian over `slots`, and whether all gradients in `others` are finite. A device is
    /// waited for once, and again if factors have turned out too inexact.
    #[doc(hidden)]
    pub fn gramian_over(&self, slots: &[usize], others: &[usize]) -> (Tensor, bool) {
        self.rows.iter().for_each(|row| row.expect_whole("Jacobian"));
        let (losses, grads): (Vec<Vec<usize>>, Vec<Vec<&Held>>) =
            slots.iter().map(|&slot| self.held(slot).unzip()).unzip();
        let others = others.iter().flat_map(|&slot| self.held(slot)).map(|(_, grad)| grad.tensor());
        let (products, squares) = grams_and_squares(&grads, &others.collect::<Vec<_>>());
        let size = self.loss_count();
        let mut total = vec![0.0; size * size];
        for (losses, products) in losses.iter().zip(products) {
            let places = losses.iter().flat_map(|a| losses.iter().map(move |b| a * size + b));
            places.zip(products).for_each(|(place, product)| total[place] += product);
        }
        let gramian = with_device(Device::Cpu, || Tensor::from_vec(total, [size, size]));
        (as_gradient(gramian), squares.into_iter().all(f64::is_finite))
    }

    /// A slot's gradients, each times its loss's weight and summed, if their factors can give that.
    #[doc(hidden)]
    pub fn sum_from_factors(&self, slot: usize, weights: &[f64]) -> Option<Tensor> {
        let (losses, grads): (Vec<usize>, Vec<&Held>) = self.held(slot).unzip();
        Family::of(&grads)?.weighted_sum(losses.iter().map(|&loss| weights[loss]))
    }

    /// The losses that reach a slot, with their gradients.
    fn held(&self, slot: usize) -> impl Iterator<Item = (usize, &Held)> {
        self.rows.iter().enumerate().filter_map(move |(loss, row)| Some((loss, row.held(slot)?)))
    }

    #[track_caller]
    fn checked(&self, loss: usize) -> usize {
        let losses = self.loss_count();
        assert!(loss < losses, "Jacobian: there is no loss {loss}; it has {losses}");
        loss
    }
}

impl Sink for Jacobian {}

impl Collect for Jacobian {
    fn index(&self) -> &ParamIndex {
        self.rows[0].index()
    }

    fn lanes(&self) -> LaneKind {
        LaneKind::PerLoss
    }

    fn begin(&mut self, pass: &PassInfo<'_>) {
        let (needed, given) = (self.loss_count(), pass.lanes);
        assert!(
            needed == given,
            "backward: the Jacobian is for {needed} losses, but the pass has {given}"
        );
        let index = self.index();
        let versions = index.slots().map(|slot| index.life(slot).version()).sum();
        let holds_gradients = || index.slots().any(|slot| self.held(slot).next().is_some());
        assert!(
            self.filled_at.is_none_or(|then| then == versions) || !holds_gradients(),
            "backward: the Jacobian still holds gradients from before the last step. Call \
             `aggregate` before each step, or `clear` it"
        );
        self.filled_at = Some(versions);
        self.exposure.is_private |= pass.exposure.is_private;
        for (row, means) in self.rows.iter_mut().zip(pass.means.chunks(1)) {
            row.begin(&PassInfo { means, ..*pass });
        }
    }

    fn end(&mut self) {
        self.rows.iter_mut().for_each(Grads::end);
    }

    fn wants(&self, slot: usize, lane: usize) -> bool {
        self.rows[lane].wants(slot, 0)
    }

    fn add(&mut self, slot: usize, lane: usize, grad: Factored) {
        self.rows[lane].add_deferring(slot, grad);
    }

    fn accumulated(&mut self, slot: usize, lane: usize) -> Option<&mut Tensor> {
        self.rows[lane].slot_mut(slot)
    }
}
