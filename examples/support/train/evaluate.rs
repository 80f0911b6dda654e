//! Scoring a network.

use gradwright::prelude::*;

use super::Network;
use super::samples::Samples;
use super::step::{diverged, sum_over};
use crate::data::Failure;

const SAMPLES_AT_A_TIME: usize = 128;

/// How well a network does on some samples.
pub(super) struct Score {
    /// The mean cross-entropy, summed over the tasks.
    pub loss: f64,
    /// The fraction of right answers for each task.
    pub accuracy: Vec<f64>,
}

/// Each worker tests its share of these `rows` of `samples`, and all get the score of the whole.
pub(super) fn evaluate(
    world: &World,
    net: &Network,
    device: Device,
    samples: &Samples,
    rows: &Tensor,
    tasks: usize,
) -> Result<Score, Failure> {
    let (mut loss, mut right) = (0.0, vec![0.0; tasks]);
    let share = world.share(rows.numel());
    // Workers that share a model all run as many passes as the busiest, if need be on no rows.
    for offset in (0..rows.numel().div_ceil(world.size())).step_by(SAMPLES_AT_A_TIME) {
        let start = share.end.min(share.start + offset);
        let batch = samples.get(&rows.narrow(0, start, SAMPLES_AT_A_TIME.min(share.end - start)));
        let logits = net.forward(&batch.inputs.to(device));
        if batch.len() == 0 {
            continue;
        }
        for ((logits, labels), right) in logits.iter().zip(&batch.labels).zip(&mut right) {
            let logits = logits.to(Device::Cpu);
            loss += cross_entropy(&logits, labels).item::<f64>() * batch.len() as f64;
            *right += logits.argmax(1).eq(labels).to_vec::<f64>().iter().sum::<f64>();
        }
    }
    let totals = sum_over(world, [vec![loss], right].concat())?;
    if !totals[0].is_finite() {
        return Err(diverged(&"the loss after the last step is not finite"));
    }
    let means: Vec<f64> = totals.iter().map(|total| total / rows.numel() as f64).collect();
    Ok(Score { loss: means[0], accuracy: means[1..].to_vec() })
}
