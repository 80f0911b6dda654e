//! Checks NCCL with one rank on each card, times its all-reduce, and prints a line of JSON.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use gradwright::prelude::*;
use serde_json::{Value, json};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const STEPS: usize = 5;
const TOLERANCE: f64 = 1e-4;
const TIMED_CALLS: usize = 10;

/// Checks NCCL with one rank on each card, and times its all-reduce.
#[derive(Parser)]
struct Options {
    /// Time a size that the CUDA emulator can run.
    #[arg(long)]
    small: bool,
}

fn main() -> ExitCode {
    match check(&Options::parse()) {
        Ok(line) => println!("{line}"),
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

fn check(options: &Options) -> Result<Value> {
    Device::Cuda(0).open()?;
    let cards = usize::try_from(cudarc::driver::result::device::get_count()?)?;
    let launch = |ranks| Launch::new(ranks).on_threads().timeout(Duration::from_secs(60));
    let expected = launch(1).nccl(false).run(|world| train(world, Device::Cpu, false))?.remove(0);
    let checks = |world: &World, card: Device| -> Result {
        collectives(world, card)?;
        for is_sharded in [false, true] {
            let found = train(world, card, is_sharded)?;
            expect_close("the weights after training", &found, &expected, TOLERANCE)?;
        }
        Ok(())
    };
    let values = if options.small { 1 << 12 } else { 1 << 26 };
    let seconds = launch(cards).nccl(true).run(|world| {
        let card = world.own_card()?;
        checks(world, card)?;
        time_all_reduce(world, card, values)
    })?;
    launch(2).run(|world| checks(world, Device::Cuda(0)))?;
    let slowest = seconds.into_iter().fold(0.0, f64::max);
    Ok(json!({"cards": cards, "all_reduce_bytes": 4 * values, "all_reduce_ms": 1e3 * slowest}))
}

/// Rank `r` gives `r · size + i` at position `i`.
fn collectives(world: &World, card: Device) -> Result {
    let (rank, size) = (world.rank(), world.size());
    let values = |at: &dyn Fn(usize) -> usize, count| (0..count).map(|i| at(i) as f64).collect();
    let expect = |what, found: Tensor, expected: Vec<f64>| {
        expect_close(what, &found.to_vec(), &expected, 0.0)
    };
    let sum = |i| size * size * (size - 1) / 2 + size * i;
    for dtype in [DType::F32, DType::F64, DType::I64] {
        let x = (Tensor::arange(size) + rank * size).to_dtype(dtype).to(card);
        expect("a sum", world.all_reduce(&x, ReduceOp::Sum)?, values(&sum, size))?;
        let last = |i| (size - 1) * size + i;
        expect("a maximum", world.all_reduce(&x, ReduceOp::Max)?, values(&last, size))?;
        let own = world.reduce_scatter(&x, ReduceOp::Sum)?;
        expect("reduce_scatter", own, values(&|_| sum(rank), 1))?;
        expect("broadcast", world.broadcast(&x, size - 1)?, values(&last, size))?;
        expect("all_gather", world.all_gather(&x)?, values(&|i| i, size * size))?;
        expect("all_to_all", world.all_to_all(&x)?, values(&|i| i * size + rank, size))?;
    }
    Ok(())
}

/// The weights after some steps, on a batch that does not divide evenly, with a bucket for each layer.
fn train(world: &World, device: Device, is_sharded: bool) -> Result<Vec<f64>> {
    gradwright::seed(0);
    let mut net = [Linear::new(16, 32), Linear::new(32, 32), Linear::new(32, 4)];
    let rows = world.share(37);
    let [x, y] = [16, 4].map(|width| Tensor::randn([37, width]));
    let [x, y] = [x, y].map(|all| all.narrow(0, rows.start, rows.len()).to(device));
    net.set_device(device);
    let mut grads = Grads::new(&net).across(world, &mut net)?.bucket_size(128);
    let mut optimizer: Box<dyn Optimizer> = Box::new(Sgd::new(0.1).momentum(0.9));
    if is_sharded {
        let sharded = Sharded::new(optimizer, world, &net);
        (grads, optimizer) = (grads.sharded(&sharded), Box::new(sharded));
    }
    for _ in 0..STEPS {
        let pass = forward!({
            let hidden = net[1].forward(&net[0].forward(&x).tanh()).tanh();
            mse(&net[2].forward(&hidden), &y)
        });
        let mut sync = grads.syncing();
        pass.backward(&mut sync);
        sync.finish()?;
        optimizer.step(&mut net, &mut grads);
    }
    Ok(net.named_params().iter().flat_map(|(_, param)| param.to_vec::<f64>()).collect())
}

/// The seconds for one call, with the copy that it makes of its input.
fn time_all_reduce(world: &World, card: Device, values: usize) -> Result<f64> {
    let x = with_device(card, || Tensor::ones([values]));
    world.all_reduce(&x, ReduceOp::Sum)?;
    card.synchronize();
    world.barrier()?;
    let started = Instant::now();
    for _ in 0..TIMED_CALLS {
        world.all_reduce(&x, ReduceOp::Sum)?;
    }
    card.synchronize();
    Ok(started.elapsed().as_secs_f64() / TIMED_CALLS as f64)
}

fn expect_close(what: &str, found: &[f64], expected: &[f64], tolerance: f64) -> Result {
    let is_close = |at: &usize| match (found.get(*at), expected.get(*at)) {
        (Some(a), Some(b)) => (a - b).abs() <= tolerance,
        _ => false,
    };
    match (0..found.len().max(expected.len())).find(|at| !is_close(at)) {
        None => Ok(()),
        Some(at) => {
            let (found, expected) = (found.get(at), expected.get(at));
            Err(format!("{what}: value {at} is {found:?}, not {expected:?}").into())
        }
    }
}
