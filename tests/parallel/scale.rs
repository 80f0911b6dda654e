//! Memory and traffic on a transformer. Run with `--nocapture` for the figures.

use clap::Parser;
use gradwright::io::read_tensors;
use gradwright::parallel::Mixture;
use gradwright::prelude::*;

use self::bert::corpus::{Batch, LENGTH, WORDS};
use self::bert::model::{Bert, Sizes};
use crate::harness::*;

#[path = "../../examples/pretrain_bert/main.rs"]
#[allow(dead_code)]
mod bert;
#[path = "../counting.rs"]
mod counting;

const TWELVE_BLOCKS: Sizes = Sizes { words: WORDS, positions: LENGTH, dim: 128, layers: 12 };

/// Two sentences for each of four ranks, with words to guess in every one.
fn batch() -> Batch {
    let batch = Batch::draw(8, 0);
    Batch { labels: batch.tokens.clone(), ..batch }
}

#[test]
fn bert_pretrains_alike_on_any_number_of_ranks() {
    let folder = tempfile::tempdir().unwrap();
    let run = |ranks, flags: &str| {
        let path = folder.path().join("weights");
        let line = format!("bert --steps 10 --batch 13 --out {} {flags}", path.display());
        let args = bert::Args::parse_from(line.split_whitespace());
        let losses = launch(ranks).run(|world| bert::pretrain(world, &args)).unwrap().remove(0);
        let weights: Vec<_> =
            read_tensors(path).unwrap().iter().map(|(_, x)| x.flatten(0)).collect();
        (Tensor::from_vec(losses, [10]), cat(&weights, 0))
    };
    let (losses, weights) = run(1, "");
    assert!(losses.narrow(0, 7, 3).mean(..).item::<f64>() < losses.select(0, 0).item::<f64>());
    for (ranks, flags) in [(2, "--micro-batch 4"), (4, "--micro-batch 3 --shard-parameters")] {
        let (found_losses, found) = run(ranks, flags);
        assert_close(&found_losses, &losses.to_vec(), 1e-4);
        let gap = (found - &weights).abs().amax(..).item::<f64>();
        assert!(gap < 1e-4, "the weights differ by {gap} with `{flags}`");
    }
}

#[test]
fn at_four_ranks_the_peak_is_under_35_percent() {
    let folder = tempfile::tempdir().unwrap();
    // From building the model to resuming it, with two passes of one sentence in each step.
    let peak = |world: &World| {
        let (path, batch) = (folder.path().join("checkpoint"), batch().rows(0..2 * world.size()));
        gradwright::__internal::tensor::set_pool_limit(0);
        let run = || -> Outcome {
            let mut net = Bert::new(TWELVE_BLOCKS, Some(world))?;
            let mut adam = Sharded::new(Adam::new(1e-3), world, &net);
            let mut grads = Grads::new(&net).across(world, &mut net)?.sharded(&adam);
            for _ in 0..2 {
                bert::backward(&net, &mut grads, &batch, 1, Device::Cpu)?;
                adam.step(&mut net, &mut grads);
            }
            let state = adam.local().named_state();
            world.save_checkpoint(&Checkpoint::new(&net).with_section("adam", state), &path)?;
            let saved = Checkpoint::read(&path)?;
            adam = Sharded::new(Adam::new(1e-3), world, &net);
            saved.restore(&mut net)?;
            adam.load_section(&net, &saved, "adam")
        };
        // The first run sets up what the kernels keep for good.
        run()?;
        Ok(counting::peak_bytes(|| run().unwrap()) as f64)
    };
    let [one, four] = [1, 4].map(|ranks| launch(ranks).threads(1).run(peak).unwrap());
    let least = 16.0 * Bert::new(TWELVE_BLOCKS, None).unwrap().param_count() as f64;
    println!("parameters, gradients and state: {least} bytes; peaks: {one:?} and {four:?}");
    // Against those three alone, so that one worker's activations do not flatter the ratio.
    assert!(one[0] >= least);
    for peak in four {
        assert!((0.24..0.35).contains(&(peak / least)), "{peak} of {least}");
    }
}

/// What the average rank sends in `step`.
fn sent_in(world: &World, step: impl FnOnce() -> Outcome) -> f64 {
    let before = world.bytes_sent().unwrap();
    step().unwrap();
    let own = (world.bytes_sent().unwrap() - before) as f64;
    world.all_reduce(&Tensor::scalar(own), ReduceOp::Mean).unwrap().item()
}

#[track_caller]
fn assert_near_least(world: &World, scheme: &str, sent: f64, least: f64) {
    if world.is_root() {
        println!("{scheme}: {sent} bytes, {:.4} times the least", sent / least);
    }
    assert!((1.0..1.1).contains(&(sent / least)), "{scheme}: {sent} bytes for {least}");
}

#[test]
fn each_scheme_sends_within_10_percent_of_its_least() {
    on_ranks(4, |world| {
        // How often the model crosses the network: in a reduction to owners, or in a broadcast.
        for (stage, passes, crossings) in [(0, 2, 2), (1, 2, 3), (2, 2, 2), (3, 1, 3), (3, 2, 6)] {
            let mut net = Bert::new(TWELVE_BLOCKS, (stage == 3).then_some(world))?;
            let mut grads = Grads::new(&net).across(world, &mut net)?;
            let mut optimizer: Box<dyn Optimizer> = Box::new(Lamb::new(1e-3));
            if stage > 0 {
                let sharded = Sharded::new(optimizer, world, &net);
                grads = if stage > 1 { grads.sharded(&sharded) } else { grads };
                optimizer = Box::new(sharded);
            }
            let model = 4.0 * net.param_count() as f64;
            let sent = sent_in(world, || {
                bert::backward(&net, &mut grads, &batch(), 2 / passes, Device::Cpu)?;
                optimizer.step(&mut net, &mut grads);
                Ok(())
            });
            // The few parameters outside the blocks are not sharded, and cross twice.
            let blocks =
                net.named_params().into_iter().filter(|(name, _)| name.starts_with("blocks"));
            let blocks = 4.0 * blocks.map(|(_, param)| param.numel()).sum::<usize>() as f64;
            let rest = (model - blocks) * f64::from(if stage == 3 { 2 } else { crossings });
            let least = (blocks * f64::from(crossings) + rest) * 3.0 / 4.0;
            assert_near_least(world, &format!("stage {stage}, {passes} passes"), sent, least);
        }
        Ok(())
    });
}

#[test]
fn experts_send_within_10_percent_of_their_least() {
    const WIDTH: usize = 128;
    on_ranks(4, |world| {
        let mixture =
            Mixture::across(world, Linear::new(WIDTH, 8), 8, |_| Linear::new(WIDTH, WIDTH));
        let mut net = (Linear::new(4, WIDTH), mixture?.top(2));
        let (mut optimizer, mut grads) = crate::stack::join(world, &mut net, 1);
        let x = Tensor::randn([256, 4]);
        let chosen = net.1.gate.forward(&net.0.forward(&x)).topk(2, 1).1.to_vec::<i64>();
        let leaving = chosen.iter().filter(|&&expert| expert as usize / 2 != world.rank()).count();
        let sent = sent_in(world, || {
            forward!(net.1.forward(&net.0.forward(&x)).0.mean(..)).backward(&mut grads);
            grads.reduce()?;
            optimizer.step(&mut net, &mut grads);
            Ok(())
        });
        // A row goes out and back, and so does its gradient. No expert's weights travel.
        let leaving = world.all_reduce(&Tensor::scalar(leaving as f64), ReduceOp::Mean)?;
        let shared = (net.0.param_count() + net.1.gate.param_count()) as f64;
        let values = 4.0 * leaving.item::<f64>() * WIDTH as f64 + 2.0 * shared * 3.0 / 4.0;
        assert_near_least(world, "experts", sent, 4.0 * values);
        Ok(())
    });
}

/// The model of the manual's section "An estimate for many GPUs".
#[test]
fn the_manuals_estimate_follows_from_its_model() {
    let (parameters, tokens, speed) = (340e6, 32.0 * 512.0, 400e12);
    let (hop, handshake) = (5e-6, 50e-6);
    let manual = include_str!("../../docs/scaling.md");
    // The name, passes, operations for each parameter and token, crossings, and calls in a crossing.
    for (scheme, passes, operations, crossings, calls) in [
        ("Unsharded or stage 2", 1.0, 6.0, 2.0, 150.0),
        ("Unsharded or stage 2", 8.0, 6.0, 2.0, 150.0),
        ("Stage 3", 1.0, 8.0, 3.0, 25.0),
        ("Stage 3", 8.0, 8.0, 24.0, 25.0),
    ] {
        let cells = [8.0, 64.0, 512.0].map(|gpus: f64| {
            let bandwidth = if gpus <= 8.0 { 200e9 } else { 25e9 };
            let bytes = 4.0 * parameters * (gpus - 1.0) / gpus;
            let latency = calls * ((gpus - 1.0) * hop + gpus.log2() * handshake);
            let work = passes * tokens * parameters / speed;
            let step = operations * work + crossings * (bytes / bandwidth + latency);
            format!("{:.2} s, {:.0}×", step, gpus * 6.0 * work / step)
        });
        let row = format!("| {scheme} | {passes} | {} |", cells.join(" | "));
        println!("{row}");
        assert!(manual.contains(&row), "docs/scaling.md lacks the row {row}");
    }
}
