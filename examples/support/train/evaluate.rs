//! Testing on the held-out samples.

use gradwright::prelude::*;

use super::Network;
use super::samples::{Samples, positions};
use super::step::sum_over;
use crate::data::Failure;

const SAMPLES_AT_A_TIME: usize = 128;

/// How well a network does on some samples.
pub(super) struct Score {
    /// The mean cross-entropy, summed over the tasks.
    pub loss: f64,
    /// The fraction of right answers for each task.
    pub accuracy: Vec<f64>,
}

/// Each worker tests its share of `samples`, and all get the score of the whole.
pub(super) fn evaluate(
    world: &World,
    net: &Network,
    samples: &Samples,
    tasks: usize,
) -> Result<Score, Failure> {
    let (mut loss, mut right) = (0.0, vec![0.0; tasks]);
    let share = world.share(samples.len());
    for start in share.clone().step_by(SAMPLES_AT_A_TIME) {
        let batch = samples.get(&positions(start..share.end.min(start + SAMPLES_AT_A_TIME)));
        let logits = net.forward(&batch.inputs);
        for ((logits, labels), right) in logits.iter().zip(&batch.labels).zip(&mut right) {
            loss += cross_entropy(logits, labels).item::<f64>() * batch.len() as f64;
            *right += logits.argmax(1).eq(labels).to_vec::<f64>().iter().sum::<f64>();
        }
    }
    let totals = sum_over(world, [vec![loss], right].concat())?;
    let means: Vec<f64> = totals.iter().map(|total| total / samples.len() as f64).collect();
    Ok(Score { loss: means[0], accuracy: means[1..].to_vec() })
}
