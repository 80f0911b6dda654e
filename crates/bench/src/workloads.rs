//! The training steps of `peers/README.md`, written as a user would write them.

use std::sync::atomic::{AtomicUsize, Ordering};

use clap::ValueEnum;
use gradwright::multiloss::PcGrad;
use gradwright::parallel::Launch;
use gradwright::prelude::*;
use gradwright_examples::models::ResNet18;

use crate::Result;
use crate::models::{Cnn, Encoder, Mlp, MultiTask};
use crate::run::{Goal, Targets};

const RATE: f64 = 1e-3;
const TASKS: usize = 8;
const MLP_WIDTHS: &[usize] = &[784, 512, 256, 10];
const MLP_INPUT: &[usize] = &[128, 784];
const CNN_INPUT: &[usize] = &[64, 1, 28, 28];

#[derive(Clone, Copy, ValueEnum)]
pub enum Workload {
    MlpTiny,
    Mlp,
    Cnn,
    Resnet18,
    Encoder,
    #[value(name = "sum-8")]
    Sum8,
    #[value(name = "pcgrad-8")]
    Pcgrad8,
    ClipMlp,
    ClipCnn,
    DdpMlp,
}

impl Workload {
    pub fn name(self) -> String {
        self.to_possible_value().expect("no workload is hidden").get_name().to_owned()
    }

    pub fn run(self, goal: &Goal<'_>) -> Result<Vec<f64>> {
        let momentum = Sgd::new(RATE).momentum(0.9);
        match self {
            Self::MlpTiny => tiny(goal),
            Self::Mlp => classify(goal, Mlp::relu(MLP_WIDTHS), MLP_INPUT, 10, adamw()),
            Self::Cnn => classify(goal, Cnn::new(), CNN_INPUT, 10, momentum),
            Self::Resnet18 => {
                classify(goal, ResNet18::new(1000), &[4, 3, 224, 224], 1000, momentum)
            }
            Self::Encoder => classify(goal, Encoder::new(), &[8, 128, 256], 2, adamw()),
            Self::Sum8 => multi_task(goal, None),
            Self::Pcgrad8 => {
                let upwards = (0..TASKS).map(|i| (0..TASKS).filter(|&j| j != i).collect());
                multi_task(goal, Some(PcGrad::new().order(upwards.collect())))
            }
            Self::ClipMlp => clip(goal, Mlp::relu(MLP_WIDTHS), MLP_INPUT),
            Self::ClipCnn => clip(goal, Cnn::new(), CNN_INPUT),
            Self::DdpMlp => data_parallel(goal),
        }
    }
}

fn adamw() -> AdamW {
    AdamW::new(RATE).weight_decay(0.01)
}

fn tiny(goal: &Goal<'_>) -> Result<Vec<f64>> {
    let mut net = Mlp::tanh(&[16, 64, 64, 4]);
    let (x, y) = goal.prepare(&mut net, &[32, 16], Targets::Values(4), 0)?;
    let (mut grads, mut optimizer) = (Grads::new(&net), Adam::new(RATE));
    goal.drive(|| {
        let outcome = forward!(mse(&net.forward(&x), &y)).backward(&mut grads);
        optimizer.step(&mut net, &mut grads);
        Ok(outcome.loss())
    })
}

fn classify(
    goal: &Goal<'_>,
    mut net: impl Layer<In = Tensor, Output = Tensor>,
    input: &[usize],
    classes: usize,
    mut optimizer: impl Optimizer,
) -> Result<Vec<f64>> {
    let (x, y) = goal.prepare(&mut net, input, Targets::Classes(classes), 0)?;
    let mut grads = Grads::new(&net);
    goal.drive(|| {
        let outcome = forward!(cross_entropy(&net.forward(&x), &y)).backward(&mut grads);
        optimizer.step(&mut net, &mut grads);
        Ok(outcome.loss())
    })
}

fn multi_task(goal: &Goal<'_>, mut pcgrad: Option<PcGrad>) -> Result<Vec<f64>> {
    let mut net = MultiTask::new(TASKS);
    let (x, y) = goal.prepare(&mut net, &[64, 256], Targets::Values(TASKS), 0)?;
    let (targets, mut optimizer) = (y.split(1, 1), Adam::new(RATE));
    let (mut grads, mut jacobian) = (Grads::new(&net), Jacobian::new(&net, TASKS));
    goal.drive(|| {
        let pass = forward!(net.losses(&x, &targets));
        let outcome = match &mut pcgrad {
            None => pass.backward(&mut grads),
            Some(pcgrad) => {
                let outcome = pass.backward(&mut jacobian);
                jacobian.aggregate(pcgrad, &mut grads)?;
                outcome
            }
        };
        optimizer.step(&mut net, &mut grads);
        Ok(outcome.loss())
    })
}

fn clip(
    goal: &Goal<'_>,
    mut net: impl Layer<In = Tensor, Output = Tensor>,
    input: &[usize],
) -> Result<Vec<f64>> {
    let (x, y) = goal.prepare(&mut net, input, Targets::Classes(10), 0)?;
    let (x, y, batch) = (x.as_samples(), y.as_samples(), input[0]);
    let each = CrossEntropy::new().reduction(Reduction::None);
    let (mut grads, mut optimizer) = (Grads::new(&net), Sgd::new(RATE));
    goal.drive(|| {
        let outcome = forward!(each.loss(&net.forward(&x), &y)).backward(&mut grads.clipped(1.0));
        grads.divide(batch);
        optimizer.step(&mut net, &mut grads);
        Ok(outcome.loss() / batch as f64)
    })
}

/// Rank 0 is timed. The other keeps pace, and is told one step ahead when to stop.
fn data_parallel(goal: &Goal<'_>) -> Result<Vec<f64>> {
    if gradwright::threads() != 2 {
        return Err("ddp-mlp needs --threads 2".into());
    }
    let last_step = AtomicUsize::new(usize::MAX);
    let mut results = Launch::new(2).threads(1).run(|world| {
        let mut net = Mlp::relu(MLP_WIDTHS);
        let (x, y) = goal.prepare(&mut net, MLP_INPUT, Targets::Classes(10), world.rank())?;
        let (mut grads, mut optimizer) = (Grads::new(&net).across(world, &mut net)?, adamw());
        let mut step = || -> Result<f64> {
            let outcome = forward!(cross_entropy(&net.forward(&x), &y)).backward(&mut grads);
            grads.reduce()?;
            optimizer.step(&mut net, &mut grads);
            Ok(outcome.loss())
        };
        let mut steps = 0;
        if !world.is_root() {
            while steps < last_step.load(Ordering::SeqCst) {
                step()?;
                steps += 1;
            }
            return Ok(Vec::new());
        }
        let results = goal.drive(|| {
            steps += 1;
            step()
        })?;
        last_step.store(steps + 1, Ordering::SeqCst);
        step()?;
        Ok(results)
    })?;
    Ok(results.swap_remove(0))
}
