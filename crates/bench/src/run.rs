//! Running a workload's step: against the clock, or against PyTorch's losses.

use std::collections::HashMap;
use std::path::Path;
use std::time::Instant;

use gradwright::prelude::*;

use crate::Result;

/// What a run is for.
pub enum Goal<'a> {
    Time { seconds: f64 },
    Replay(&'a Recording),
}

/// What the targets of a workload are.
#[derive(Clone, Copy)]
pub enum Targets {
    Classes(usize),
    Values(usize),
}

impl Goal<'_> {
    /// Gives `model` its starting weights, and returns the batch of one rank.
    pub fn prepare(
        &self,
        model: &mut impl Module,
        input: &[usize],
        targets: Targets,
        rank: usize,
    ) -> Result<(Tensor, Tensor)> {
        if let Self::Replay(recording) = self {
            for (position, (_, param)) in model.named_params_mut().into_iter().enumerate() {
                param.set(recording.get(&format!("param.{position}"))?);
            }
            return Ok((
                recording.get(&format!("inputs.{rank}"))?,
                recording.get(&format!("targets.{rank}"))?,
            ));
        }
        gradwright::seed(rank as u64);
        for (name, param) in model.named_params_mut() {
            let shape = param.shape().to_vec();
            let fan_in: usize = shape[1..].iter().product();
            param.set(match shape.len() {
                _ if name.ends_with("bias") => Tensor::zeros(shape),
                1 => Tensor::ones(shape),
                _ => (Tensor::rand(shape) * 2.0 - 1.0) / (fan_in as f64).sqrt(),
            });
        }
        let targets = match targets {
            Targets::Classes(count) => Tensor::randint(count, [input[0]]),
            Targets::Values(count) => Tensor::randn([input[0], count]),
        };
        Ok((Tensor::randn(input), targets))
    }

    /// Runs `step`, which returns its loss. Gives each timed step's seconds, or each loss.
    pub fn drive(&self, mut step: impl FnMut() -> Result<f64>) -> Result<Vec<f64>> {
        let seconds = match self {
            Self::Replay(recording) => return recording.losses().iter().map(|_| step()).collect(),
            Self::Time { seconds } => *seconds,
        };
        step()?;
        time(&mut step, seconds / 4.0, 2)?;
        let durations = time(&mut step, seconds, 5)?;
        if !step()?.is_finite() {
            return Err("training diverged, so the timing is not representative".into());
        }
        Ok(durations)
    }
}

fn time(step: &mut impl FnMut() -> Result<f64>, seconds: f64, least: usize) -> Result<Vec<f64>> {
    let (began, mut durations) = (Instant::now(), Vec::new());
    while began.elapsed().as_secs_f64() < seconds || durations.len() < least {
        let start = Instant::now();
        step()?;
        durations.push(start.elapsed().as_secs_f64());
    }
    Ok(durations)
}

/// A workload's weights, batches and first losses in PyTorch.
pub struct Recording(HashMap<String, Tensor>);

impl Recording {
    pub fn read(path: &Path) -> Result<Self> {
        let recording = Self(gradwright::io::read_tensors(path)?.into_iter().collect());
        recording.get("losses")?;
        Ok(recording)
    }

    fn get(&self, name: &str) -> Result<Tensor> {
        Ok(self.0.get(name).ok_or_else(|| format!("the recording has no `{name}`"))?.clone())
    }

    pub fn losses(&self) -> Vec<f64> {
        self.0["losses"].to_vec()
    }

    /// The test that `peers/check.py` puts the peers to. Some losses barely move, so it compares
    /// how far they moved.
    pub fn compare(&self, ours: &[f64]) -> Result {
        let moves = |losses: &[f64]| -> Vec<f64> {
            let steps = losses.windows(2).map(|pair| pair[1] - pair[0]);
            losses.first().copied().into_iter().chain(steps).collect()
        };
        let mut pairs = moves(ours).into_iter().zip(moves(&self.losses()));
        if pairs.all(|(ours, theirs)| (ours - theirs).abs() <= 2e-6 + 1e-3 * theirs.abs()) {
            Ok(())
        } else {
            Err("the losses differ from PyTorch's".into())
        }
    }
}
