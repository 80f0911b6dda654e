//! Running a workload's step: against the clock, or against PyTorch's losses.

use std::collections::HashMap;
use std::path::Path;

use gradwright::Counts;
use gradwright::prelude::*;

use crate::Result;
use crate::timing::Timing;

/// What a run is for.
pub enum Goal<'a> {
    Time { seconds: f64 },
    Replay(&'a Recording),
}

/// What a run gives, as its goal asks.
pub enum Measured {
    /// With the work that one step gives a device.
    Timing(Timing, Counts),
    Losses(Vec<f64>),
}

/// What the targets of a workload are.
#[derive(Clone, Copy)]
pub enum Targets {
    Classes(usize),
    Values(usize),
    /// One of this many for each input, which is one too.
    Tokens(usize),
    /// One value for each row of inputs, which are ids below this count.
    Ratings(usize),
    /// Values in the shape of the input.
    LikeInput,
}

/// Where and how a workload runs.
pub struct Run<'a> {
    pub goal: Goal<'a>,
    pub device: Device,
    pub precision: DType,
    pub small: bool,
}

impl Run<'_> {
    /// Gives `model` its starting weights, and returns the batch of one rank, all on the device.
    pub fn prepare(
        &self,
        model: &mut impl Module,
        input: &[usize],
        targets: Targets,
        rank: usize,
    ) -> Result<(Tensor, Tensor)> {
        let (x, y) = self.prepare_on_host(model, input, targets, rank)?;
        if self.device == Device::Cpu {
            return Ok((x, y));
        }
        model.set_device(self.device);
        Ok((x.to(self.device), y.to(self.device)))
    }

    fn prepare_on_host(
        &self,
        model: &mut impl Module,
        input: &[usize],
        targets: Targets,
        rank: usize,
    ) -> Result<(Tensor, Tensor)> {
        if let Goal::Replay(recording) = self.goal {
            let inputs = recording.get(&format!("inputs.{rank}"))?;
            if inputs.shape() != input {
                let found = inputs.shape();
                return Err(format!("the recording's input is {found:?}, not {input:?}").into());
            }
            for (position, (_, param)) in model.named_params_mut().into_iter().enumerate() {
                param.set(recording.get(&format!("param.{position}"))?);
            }
            return Ok((inputs, recording.get(&format!("targets.{rank}"))?));
        }
        gradwright::seed(rank as u64);
        for (name, param) in model.named_params_mut() {
            let shape = param.shape().to_vec();
            let fan_in: usize = shape[1..].iter().product();
            param.set(match shape.len() {
                _ if name.contains("bias") => Tensor::zeros(shape),
                1 => Tensor::ones(shape),
                _ => (Tensor::rand(shape) * 2.0 - 1.0) / (fan_in as f64).sqrt(),
            });
        }
        let targets = match targets {
            Targets::Classes(count) => Tensor::randint(count, [input[0]]),
            Targets::Values(count) => Tensor::randn([input[0], count]),
            Targets::LikeInput => Tensor::randn(input),
            Targets::Ratings(count) => {
                return Ok((Tensor::randint(count, input), Tensor::randn([input[0], 1])));
            }
            Targets::Tokens(count) => {
                let ids = Tensor::randint(count, input);
                let next = Tensor::randint(count, [ids.numel()]);
                return Ok((ids, next));
            }
        };
        Ok((Tensor::randn(input), targets))
    }

    /// The sources and targets, `[2, count]`, of a random graph's edges, on the device.
    pub fn edges(&self, nodes: usize, count: usize) -> Result<Tensor> {
        let ends = match self.goal {
            Goal::Replay(recording) => recording.get("edges")?,
            Goal::Time { .. } => {
                gradwright::seed(1);
                Tensor::randint(nodes, [2, count])
            }
        };
        if ends.shape() != [2, count] {
            return Err(format!("the recording does not have {count} edges").into());
        }
        Ok(ends.to(self.device))
    }

    /// Runs `step`, which returns a closure that reads its loss.
    pub fn drive<L: FnOnce() -> f64>(
        &self,
        mut step: impl FnMut() -> Result<L>,
    ) -> Result<Measured> {
        let seconds = match self.goal {
            Goal::Time { seconds } => seconds,
            Goal::Replay(recording) => {
                let losses: Result<_> = recording.losses().iter().map(|_| Ok(step()?())).collect();
                return losses.map(Measured::Losses);
            }
        };
        let (warming, timed) = if self.small { (1, 2) } else { (2, 5) };
        step()?();
        let timing = if self.device == Device::Cpu {
            Timing::on_host(&mut step, seconds / 4.0, warming)?;
            Timing::on_host(&mut step, seconds, timed)?
        } else {
            let warm_up = Timing::on_device(self.device, &mut step, seconds / 4.0, warming, 1)?;
            Timing::on_device(self.device, &mut step, seconds, timed, warm_up.span_length(seconds))?
        };
        if self.device != Device::Cpu {
            // The first step after a wait also sets up the device's checks again, so it is not counted.
            let _read_loss = step()?;
        }
        let before = self.device.counts();
        let read_loss = step()?;
        let work = self.device.counts() - before;
        if !read_loss().is_finite() {
            return Err("training diverged, so the timing is not representative".into());
        }
        Ok(Measured::Timing(timing, work))
    }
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
