//! Poisson sampling.

use std::ops::Range;

use rand::Rng;
use rand::distr::{Distribution, Uniform};

use crate::PrivacyError;
use crate::error::require;

/// Batches that hold each sample independently, with one probability. Their size varies, and may
/// be 0. [`DpSgd::next_batch`](crate::DpSgd::next_batch) draws them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoissonSampler {
    samples: usize,
    expected_batch: usize,
}

impl PoissonSampler {
    /// For a data set of `samples`, of which a batch holds `expected_batch` on average.
    ///
    /// # Errors
    /// Unless `1 ≤ expected_batch ≤ samples`.
    pub fn new(samples: usize, expected_batch: usize) -> Result<Self, PrivacyError> {
        require(
            (1..=samples).contains(&expected_batch),
            "the expected batch size",
            "from 1 to the number of samples",
            expected_batch as f64,
        )?;
        Ok(Self { samples, expected_batch })
    }

    /// The size of the data set.
    pub fn samples(&self) -> usize {
        self.samples
    }

    /// The mean size of a batch.
    pub fn expected_batch(&self) -> usize {
        self.expected_batch
    }

    /// The probability that a batch holds any one sample.
    pub fn rate(&self) -> f64 {
        self.expected_batch as f64 / self.samples as f64
    }

    /// The part of a batch that lies in `range`. Integer draws make the rate exact.
    pub(crate) fn draw(&self, range: Range<usize>, generator: &mut impl Rng) -> Vec<usize> {
        let ticket = Uniform::new(0, self.samples).expect("there is at least one sample");
        range.filter(|_| ticket.sample(generator) < self.expected_batch).collect()
    }
}
