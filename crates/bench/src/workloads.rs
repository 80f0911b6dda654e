//! The training steps of `peers/README.md`, written as a user would write them.

use std::sync::atomic::{AtomicUsize, Ordering};

use clap::ValueEnum;
use gradwright::multiloss::PcGrad;
use gradwright::parallel::Launch;
use gradwright::prelude::*;
use gradwright_models::{ResNet, ResNetConfig};

use crate::Result;
use crate::models::{
    Cnn, Edges, Encoder, Gcn, Gpt2, Mlp, MobileNet, MultiTask, Oscillators, Recommender, Recurrent,
    Siren, UNet, Vit, narrow_resnet,
};
use crate::run::{Measured, Run, Targets};

const RATE: f64 = 1e-3;
/// At `RATE`, plain SGD would move a table too little for the losses to show it.
const TABLE_RATE: f64 = 0.1;
const EDGES_FOR_A_NODE: usize = 10;
const TASKS: usize = 8;
const MLP_WIDTHS: &[usize] = &[784, 512, 256, 10];
/// GPT-2's 50,257 tokens, padded to a multiple of 64 as is usual on a card.
const VOCABULARY: usize = 50_304;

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
    Pinn,
    OdeTiny,
    Ode,
    RecsysSgd,
    Recsys,
    Gcn,
    GcnSparse,
    Mobilenet,
    Siren,
    Lstm,
    Unet,
    Decoder,
    Vit,
    Gpt2,
    Resnet18Full,
}

impl Workload {
    pub fn name(self) -> String {
        self.to_possible_value().expect("no workload is hidden").get_name().to_owned()
    }

    /// The shape of one batch.
    pub fn input(self, small: bool) -> &'static [usize] {
        let [full, reduced]: [&[usize]; 2] = match self {
            Self::MlpTiny => [&[32, 16], &[4, 16]],
            Self::Mlp | Self::ClipMlp | Self::DdpMlp => [&[128, 784], &[8, 784]],
            Self::Cnn | Self::ClipCnn => [&[64, 1, 28, 28], &[4, 1, 28, 28]],
            Self::Resnet18 => [&[4, 3, 224, 224], &[2, 3, 64, 64]],
            Self::Encoder => [&[8, 128, 256], &[2, 16, 256]],
            Self::Sum8 | Self::Pcgrad8 => [&[64, 256], &[8, 256]],
            Self::Pinn => [&[1024, 2], &[8, 2]],
            Self::OdeTiny => [&[2, 64], &[2, 4]],
            Self::Ode => [&[2, 16_384], &[2, 32]],
            Self::RecsysSgd | Self::Recsys => [&[1024, 8], &[16, 8]],
            Self::Gcn | Self::GcnSparse => [&[20_000, 64], &[50, 64]],
            Self::Mobilenet => [&[16, 3, 96, 96], &[4, 3, 32, 32]],
            Self::Siren => [&[4096, 2], &[8, 2]],
            Self::Lstm => [&[32, 64, 256], &[2, 4, 256]],
            Self::Unet => [&[8, 3, 32, 32], &[2, 3, 8, 8]],
            Self::Decoder => [&[8, 128], &[2, 16]],
            Self::Vit => [&[16, 3, 32, 32], &[2, 3, 8, 8]],
            Self::Gpt2 => [&[8, 1024], &[2, 32]],
            Self::Resnet18Full => [&[128, 3, 224, 224], &[2, 3, 64, 64]],
        };
        if small { reduced } else { full }
    }

    pub fn run(self, run: &Run<'_>) -> Result<Measured> {
        let (input, momentum) = (self.input(run.small), Sgd::new(RATE).momentum(0.9));
        let (classes, values, adam) = (Targets::Classes, Targets::Values, Adam::new(RATE));
        match self {
            Self::MlpTiny => regress(run, Mlp::tanh(&[16, 64, 64, 4]), input, values(4), adam),
            Self::Mlp => classify(run, Mlp::relu(MLP_WIDTHS), input, classes(10), adamw()),
            Self::Cnn => classify(run, Cnn::new(), input, classes(10), momentum),
            Self::Resnet18 | Self::Resnet18Full => {
                let net = if run.small {
                    narrow_resnet(1000)
                } else {
                    ResNet::new(&ResNetConfig::RESNET18, 1000)
                };
                classify(run, net, input, classes(1000), momentum)
            }
            Self::Encoder => classify(run, Encoder::new(), input, classes(2), adamw()),
            Self::Sum8 => multi_task(run, input, None),
            Self::Pcgrad8 => {
                let upwards = (0..TASKS).map(|i| (0..TASKS).filter(|&j| j != i).collect());
                multi_task(run, input, Some(PcGrad::new().order(upwards.collect())))
            }
            Self::ClipMlp => clip(run, Mlp::relu(MLP_WIDTHS), input),
            Self::ClipCnn => clip(run, Cnn::new(), input),
            Self::DdpMlp => data_parallel(run, input),
            Self::Pinn => pinn(run, input),
            Self::OdeTiny | Self::Ode => {
                regress(run, Oscillators::new(input[1]), input, Targets::LikeInput, adam)
            }
            Self::RecsysSgd => recommend(run, input, Sgd::new(TABLE_RATE)),
            Self::Recsys => recommend(run, input, adam),
            Self::Gcn | Self::GcnSparse => {
                let ends = run.edges(input[0], EDGES_FOR_A_NODE * input[0])?;
                let mut edges = Edges::new(&ends, input[0]);
                if matches!(self, Self::GcnSparse) {
                    edges = edges.sparse(input[0]);
                }
                let net = Gcn::new(&[64, 64, 64, 16], edges);
                classify(run, net, input, classes(16), adam)
            }
            Self::Mobilenet => classify(run, MobileNet::new(10), input, classes(10), momentum),
            Self::Siren => regress(run, Siren::new(&[2, 256, 256, 256, 3]), input, values(3), adam),
            Self::Lstm => classify(run, Recurrent::new(256, 10), input, classes(10), adam),
            Self::Unet => regress(run, UNet::new(), input, Targets::LikeInput, adam),
            Self::Decoder => {
                let net = Gpt2::new(2048, input[1], 128, 4);
                classify(run, net, input, Targets::Tokens(2048), adamw())
            }
            Self::Vit => classify(run, Vit::new(input[2], 10), input, classes(10), adamw()),
            Self::Gpt2 => {
                let (vocabulary, width) = if run.small { (512, 128) } else { (VOCABULARY, 768) };
                let net = Gpt2::new(vocabulary, input[1], width, 12);
                classify(run, net, input, Targets::Tokens(vocabulary), adamw())
            }
        }
    }
}

fn adamw() -> AdamW {
    AdamW::new(RATE).weight_decay(0.01)
}

fn recommend(run: &Run<'_>, input: &[usize], optimizer: impl Optimizer) -> Result<Measured> {
    let rows = if run.small { 500 } else { 1_000_000 };
    regress(run, Recommender::new(rows, input[1]), input, Targets::Ratings(rows), optimizer)
}

fn regress(
    run: &Run<'_>,
    mut net: impl Layer<In = Tensor, Output = Tensor>,
    input: &[usize],
    targets: Targets,
    mut optimizer: impl Optimizer,
) -> Result<Measured> {
    let (x, y) = run.prepare(&mut net, input, targets, 0)?;
    let mut grads = Grads::new(&net);
    run.drive(|| {
        let pass = with_precision(run.precision, || forward!(mse(&net.forward(&x), &y)));
        let outcome = pass.backward(&mut grads);
        optimizer.step(&mut net, &mut grads);
        Ok(move || outcome.loss())
    })
}

fn pinn(run: &Run<'_>, input: &[usize]) -> Result<Measured> {
    let mut net = Mlp::tanh(&[2, 64, 64, 64, 1]);
    let (x, y) = run.prepare(&mut net, input, Targets::Values(1), 0)?;
    let (mut grads, mut optimizer) = (Grads::new(&net), Adam::new(RATE));
    run.drive(|| {
        let pass = with_precision(run.precision, || forward!(mse(&net.laplacian(&x), &y)));
        let outcome = pass.backward(&mut grads);
        optimizer.step(&mut net, &mut grads);
        Ok(move || outcome.loss())
    })
}

fn classify(
    run: &Run<'_>,
    mut net: impl Layer<In = Tensor, Output = Tensor>,
    input: &[usize],
    targets: Targets,
    mut optimizer: impl Optimizer,
) -> Result<Measured> {
    let (x, y) = run.prepare(&mut net, input, targets, 0)?;
    let mut grads = Grads::new(&net);
    run.drive(|| {
        let pass = with_precision(run.precision, || forward!(cross_entropy(&net.forward(&x), &y)));
        let outcome = pass.backward(&mut grads);
        optimizer.step(&mut net, &mut grads);
        Ok(move || outcome.loss())
    })
}

fn multi_task(run: &Run<'_>, input: &[usize], mut pcgrad: Option<PcGrad>) -> Result<Measured> {
    let mut net = MultiTask::new(TASKS);
    let (x, y) = run.prepare(&mut net, input, Targets::Values(TASKS), 0)?;
    let (targets, mut optimizer) = (y.split(1, 1), Adam::new(RATE));
    let (mut grads, mut jacobian) = (Grads::new(&net), Jacobian::new(&net, TASKS));
    run.drive(|| {
        let pass = with_precision(run.precision, || forward!(net.losses(&x, &targets)));
        let outcome = match &mut pcgrad {
            None => pass.backward(&mut grads),
            Some(pcgrad) => {
                let outcome = pass.backward(&mut jacobian);
                jacobian.aggregate(pcgrad, &mut grads)?;
                outcome
            }
        };
        optimizer.step(&mut net, &mut grads);
        Ok(move || outcome.loss())
    })
}

fn clip(
    run: &Run<'_>,
    mut net: impl Layer<In = Tensor, Output = Tensor>,
    input: &[usize],
) -> Result<Measured> {
    let (x, y) = run.prepare(&mut net, input, Targets::Classes(10), 0)?;
    let (x, y, batch) = (x.as_samples(), y.as_samples(), input[0]);
    let each = CrossEntropy::new().reduction(Reduction::None);
    let (mut grads, mut optimizer) = (Grads::new(&net), Sgd::new(RATE));
    run.drive(|| {
        let pass = with_precision(run.precision, || forward!(each.loss(&net.forward(&x), &y)));
        let outcome = pass.backward(&mut grads.clipped(1.0));
        grads.divide(batch);
        optimizer.step(&mut net, &mut grads);
        Ok(move || outcome.loss() / batch as f64)
    })
}

/// Rank 0 is timed. The other keeps pace, and is told one step ahead when to stop.
fn data_parallel(run: &Run<'_>, input: &[usize]) -> Result<Measured> {
    if gradwright::threads() != 2 {
        return Err("ddp-mlp needs --threads 2".into());
    }
    let last_step = AtomicUsize::new(usize::MAX);
    let mut results = Launch::new(2).threads(1).run(|world| {
        let mut net = Mlp::relu(MLP_WIDTHS);
        let (x, y) = run.prepare(&mut net, input, Targets::Classes(10), world.rank())?;
        let (mut grads, mut optimizer) = (Grads::new(&net).across(world, &mut net)?, adamw());
        let mut step = || -> Result<_> {
            let pass =
                with_precision(run.precision, || forward!(cross_entropy(&net.forward(&x), &y)));
            let outcome = pass.backward(&mut grads);
            grads.reduce()?;
            optimizer.step(&mut net, &mut grads);
            Ok(move || outcome.loss())
        };
        let mut steps = 0;
        if !world.is_root() {
            while steps < last_step.load(Ordering::SeqCst) {
                let _read_loss = step()?;
                steps += 1;
            }
            return Ok(None);
        }
        let results = run.drive(|| {
            steps += 1;
            step()
        })?;
        last_step.store(steps + 1, Ordering::SeqCst);
        let _read_loss = step()?;
        Ok(Some(results))
    })?;
    Ok(results.swap_remove(0).expect("rank 0 is the root"))
}
