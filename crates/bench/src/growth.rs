//! How time and memory grow: with the size of the problem, and over a long run. Linux only.

use std::time::Instant;

use gradwright::nn::init::{Fan, RELU_GAIN, kaiming_normal};
use gradwright::prelude::*;
use gradwright_models::{ResNet, ResNetConfig};

use crate::Result;
use crate::models::{Encoder, MultiTask};
use crate::workloads::Workload;

const WIDTH: usize = 256;

/// Prints the median step and the peak memory of `sum-8` or `pcgrad-8` at other sizes.
pub fn resized(workload: Workload, [batch, depth, losses]: [usize; 3]) -> Result {
    if !matches!(workload, Workload::Sum8 | Workload::Pcgrad8) {
        return Err("--resize needs the workload sum-8 or pcgrad-8".into());
    }
    let before = resident_mib("VmRSS")?;
    let mut net = MultiTask::with_trunk(&vec![WIDTH; depth + 1], losses);
    // Under the default initialisation, the gradients of a deep trunk would vanish.
    for (_, param) in net.named_params_mut().into_iter().filter(|(_, param)| param.rank() == 2) {
        param.set(kaiming_normal(param.shape(), Fan::In, RELU_GAIN));
    }
    let (x, targets) = (Tensor::randn([batch, WIDTH]), Tensor::randn([batch, losses]).split(1, 1));
    let (mut grads, mut jacobian) = (Grads::new(&net), Jacobian::new(&net, losses));
    let (mut optimizer, mut pcgrad) = (Adam::new(1e-5), PcGrad::new());
    let mut durations = Vec::new();
    for _ in 0..41 {
        let start = Instant::now();
        let pass = forward!(net.losses(&x, &targets));
        if matches!(workload, Workload::Pcgrad8) {
            pass.backward(&mut jacobian);
            jacobian.aggregate(&mut pcgrad, &mut grads)?;
        } else {
            pass.backward(&mut grads);
        }
        optimizer.step(&mut net, &mut grads);
        durations.push(start.elapsed().as_secs_f64());
    }
    durations.sort_by(f64::total_cmp);
    let (ms, mib) = (1e3 * durations[durations.len() / 2], resident_mib("VmHWM")? - before);
    println!(r#"{{"ms_per_step": {ms:.3}, "peak_mib": {mib:.1}}}"#);
    Ok(())
}

/// Trains on small inputs whose size changes at every step, and prints the memory ten times.
pub fn soak(workload: Workload, steps: usize) -> Result {
    let draw = |low: usize, high: usize| low + Tensor::randint(high - low + 1, 1).item::<usize>();
    match workload {
        Workload::Resnet18 => {
            train(ResNet::new(&ResNetConfig::RESNET18, 10), steps, || vec![draw(2, 12), 3, 32, 32])
        }
        Workload::Encoder => train(Encoder::new(), steps, || vec![draw(1, 8), draw(4, 32), WIDTH]),
        _ => Err("--soak needs the workload resnet18 or encoder".into()),
    }
}

fn train(
    mut net: impl Layer<In = Tensor, Output = Tensor>,
    steps: usize,
    shape: impl Fn() -> Vec<usize>,
) -> Result {
    let (mut grads, mut optimizer) = (Grads::new(&net), Sgd::new(1e-3).momentum(0.9));
    for step in 1..=steps {
        let x = Tensor::randn(shape());
        let y = Tensor::randint(2, x.size(0));
        forward!(cross_entropy(&net.forward(&x), &y)).backward(&mut grads);
        optimizer.step(&mut net, &mut grads);
        if step % steps.div_ceil(10) == 0 {
            let (now, peak) = (resident_mib("VmRSS")?, resident_mib("VmHWM")?);
            println!(r#"{{"step": {step}, "resident_mib": {now:.1}, "peak_mib": {peak:.1}}}"#);
        }
    }
    Ok(())
}

fn resident_mib(field: &str) -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find(|line| line.starts_with(field));
    let kib = line.and_then(|line| line.split_whitespace().nth(1)).ok_or("no memory figure")?;
    Ok(kib.parse::<f64>()? / 1024.0)
}
