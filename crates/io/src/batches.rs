//! Which samples make up each batch.

use std::ops::Range;
use std::sync::Arc;

use gradwright_autodiff::Tensor;
use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};

use crate::elements::on_host;

/// The indices of shuffled batches, epoch after epoch without end, as `i64` tensors for
/// `index_select`. They are always on the host, from where they can index a tensor on any device.
///
/// Each epoch holds every sample once, so its last batch may be short. The order depends on the
/// seed alone: it draws nothing from the thread's generator, and is the same on every rank.
#[derive(Clone, Debug)]
pub struct Batches {
    samples: usize,
    batch_size: usize,
    seed: u64,
    position: u64,
    drops_last: bool,
    /// The running sums of the samples' weights, up to the last that can be drawn.
    bounds: Option<Arc<[f64]>>,
    /// The epoch last drawn, and its order.
    shuffled: Option<(u64, Vec<i64>)>,
}

impl Batches {
    /// Batches of `batch_size` out of `samples`. Panics if either is 0.
    #[track_caller]
    pub fn new(samples: usize, batch_size: usize, seed: u64) -> Self {
        assert!(samples > 0, "Batches::new: there are no samples");
        assert!(batch_size > 0, "Batches::new: the batch size must be at least 1");
        Self {
            samples,
            batch_size,
            seed,
            position: 0,
            drops_last: false,
            bounds: None,
            shuffled: None,
        }
    }

    /// Whether to leave out the short batch at the end of each epoch. Panics if no other is left.
    #[must_use]
    #[track_caller]
    pub fn drop_last(self, drop_last: bool) -> Self {
        let Self { samples, batch_size, .. } = self;
        assert!(
            !drop_last || batch_size <= samples,
            "Batches::drop_last: {samples} samples fill no batch of {batch_size}"
        );
        Self { drops_last: drop_last, ..self }
    }

    /// Draws with replacement, by one weight for each sample, like PyTorch's
    /// `WeightedRandomSampler`. An epoch is still as many draws as there are samples.
    #[must_use]
    #[track_caller]
    pub fn weighted(self, weights: &[f64]) -> Self {
        let (given, samples) = (weights.len(), self.samples);
        assert!(
            given == samples,
            "Batches::weighted: {given} weights do not fit {samples} samples"
        );
        if let Some(at) = weights.iter().position(|weight| !(0.0..f64::INFINITY).contains(weight)) {
            panic!(
                "Batches::weighted: weight {at} must be finite and 0 or more, not {}",
                weights[at]
            );
        }
        let Some(last) = weights.iter().rposition(|&weight| weight > 0.0) else {
            panic!("Batches::weighted: every weight is 0");
        };
        // As shares of the largest, their sum cannot overflow.
        let largest = weights.iter().copied().fold(0.0, f64::max);
        let bounds = weights[..=last].iter().scan(0.0, |sum, weight| {
            *sum += weight / largest;
            Some(*sum)
        });
        Self { bounds: Some(bounds.collect()), shuffled: None, ..self }
    }

    /// The number of batches in an epoch.
    pub fn per_epoch(&self) -> usize {
        let Self { samples, batch_size, .. } = *self;
        if self.drops_last { samples / batch_size } else { samples.div_ceil(batch_size) }
    }

    /// The epoch of the next batch, from 0.
    pub fn epoch(&self) -> usize {
        (self.start() / self.samples as u64) as usize
    }

    /// The number of samples handed out or dropped so far, which is all that a checkpoint needs.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Continues from a [`position`](Self::position), which may be from another batch size.
    pub fn seek(&mut self, position: u64) {
        self.position = position;
    }

    /// Where the next batch starts, which is past any samples that are dropped.
    fn start(&self) -> u64 {
        let left = self.samples as u64 - self.position % self.samples as u64;
        let is_dropped = self.drops_last && left < self.batch_size as u64;
        self.position.saturating_add(if is_dropped { left } else { 0 })
    }

    /// Moves past the next batch, and returns its epoch and its places in that epoch's order.
    fn advance(&mut self) -> Option<(u64, Range<usize>)> {
        let (position, samples) = (self.start(), self.samples as u64);
        let start = (position % samples) as usize;
        let length = self.batch_size.min(self.samples - start);
        self.position = position.checked_add(length as u64)?;
        Some((position / samples, start..start + length))
    }

    /// Moves past `count` batches without drawing them.
    pub(crate) fn pass_over(&mut self, count: usize) -> Option<()> {
        (0..count).try_for_each(|_| self.advance().map(drop))
    }

    /// A generator for whatever is drawn to load the next batch.
    pub(crate) fn generator_of_next(&self) -> ChaCha8Rng {
        generator(self.seed, b"gradwright batch loading", self.start())
    }
}

impl Iterator for Batches {
    type Item = Tensor;

    fn next(&mut self) -> Option<Tensor> {
        let (epoch, places) = self.advance()?;
        let Self { samples, seed, .. } = *self;
        self.shuffled.take_if(|(drawn, _)| *drawn != epoch);
        let (_, order) = self.shuffled.get_or_insert_with(|| match &self.bounds {
            Some(bounds) => (epoch, draw_by_weight(bounds, samples, seed, epoch)),
            None => (epoch, shuffle(samples, seed, epoch)),
        });
        let length = places.len();
        Some(on_host(order[places].to_vec(), &[length]))
    }
}

/// The key differs from that of `gradwright::seed(seed)`, whose draws initialise the model.
fn generator(seed: u64, purpose: &[u8; 24], stream: u64) -> ChaCha8Rng {
    let mut key = [0; 32];
    key[..8].copy_from_slice(&seed.to_le_bytes());
    key[8..].copy_from_slice(purpose);
    let mut generator = ChaCha8Rng::from_seed(key);
    generator.set_stream(stream);
    generator
}

/// Each draw is the first sample whose bound lies above a uniform point.
fn draw_by_weight(bounds: &[f64], count: usize, seed: u64, epoch: u64) -> Vec<i64> {
    let mut generator = generator(seed, b"gradwright batch weights", epoch);
    let (total, inner) = bounds.split_last().expect("some weight is above 0");
    let draw = |_| {
        let point = (generator.next_u64() >> 11) as f64 / (1u64 << 53) as f64 * total;
        inner.partition_point(|&bound| bound <= point) as i64
    };
    (0..count).map(draw).collect()
}

/// Fisher and Yates's shuffle. It is spelled out because saved positions rely on this exact order,
/// and `rand` may change its own between releases.
fn shuffle(samples: usize, seed: u64, epoch: u64) -> Vec<i64> {
    let mut generator = generator(seed, b"gradwright batch shuffle", epoch);
    let mut order: Vec<i64> = (0..samples as i64).collect();
    for last in (1..samples).rev() {
        let pick = (u128::from(generator.next_u64()) * (last as u128 + 1)) >> 64;
        order.swap(last, pick as usize);
    }
    order
}
