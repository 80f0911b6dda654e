//! Ranks with a card each, on the emulator. With the `cuda` feature, `devices` runs on cards too.

use std::path::Path;
use std::time::Duration;

use gradwright::io::Checkpoint;
use gradwright::prelude::*;
use gradwright::privacy::{DpSgd, PoissonSampler};

use crate::harness::*;
use crate::models::*;
use crate::train::{assert_trains_to, weights_alone};

const LAYERS: usize = 6;
const WIDTH: usize = 32;
const COUNTS: &str = "GRADWRIGHT_EMULATOR_COUNTS";

/// Steps of a stack of layers, each of which fills a bucket. Gives the device's work for the last.
fn steps(
    world: &World,
    device: Device,
    overlaps: bool,
) -> Result<gradwright::Counts, Box<dyn std::error::Error>> {
    let mut net: Vec<Linear> = (0..LAYERS).map(|_| Linear::new(WIDTH, WIDTH)).collect();
    net.set_device(device);
    let (x, mut sgd) = (Tensor::randn([2, WIDTH]).to(device), Sgd::new(0.01));
    let mut grads = Grads::new(&net).across(world, &mut net)?.bucket_size(WIDTH * WIDTH);
    let mut before = device.counts();
    for _ in 0..2 {
        before = device.counts();
        let pass = forward!({
            let mut h = x.clone();
            for layer in &net {
                h = layer.forward(&h).tanh();
            }
            h.mean(..)
        });
        if overlaps {
            let mut sync = grads.syncing();
            pass.backward(&mut sync);
            sync.finish()?;
        } else {
            pass.backward(&mut grads);
            grads.reduce()?;
        }
        sgd.step(&mut net, &mut grads);
    }
    let used = device.counts() - before;
    assert_replicas_identical(world, &net);
    Ok(used)
}

/// A figure from the emulator's first line on NCCL.
#[track_caller]
fn nccl_count(text: &str, name: &str) -> usize {
    let line = text.split("emulator: NCCL:").nth(1).unwrap_or_else(|| panic!("no NCCL in {text}"));
    let figure =
        line.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    figure.unwrap().parse().unwrap()
}

#[test]
fn gradients_stay_on_the_cards_and_only_the_check_of_the_replicas_waits() {
    on_ranks(2, |world| {
        assert_eq!(world.own_card()?, Device::Cuda(world.rank()));
        let used = steps(world, world.own_card()?, true)?;
        // A fingerprint for each parameter, and whether the last step's gradients were finite.
        assert_eq!((used.waits, used.transferred_bytes), (1, 8 * (2 * LAYERS as u64 + 1)));
        Ok(())
    });
}

#[test]
fn ranks_go_through_the_host_if_they_share_a_card_or_are_told_to() {
    let _alone = cards_alone();
    let model_bytes = (4 * LAYERS * WIDTH * WIDTH) as u64;
    let shared = launch(2).run(|world| steps(world, Device::Cuda(0), true));
    let told = launch(2).nccl(false).run(|world| steps(world, world.own_card()?, true));
    for used in [shared.unwrap(), told.unwrap()].concat() {
        assert!(used.transferred_bytes > 2 * model_bytes, "{used:?}");
    }
}

#[test]
fn the_backward_pass_goes_on_beside_the_reduction() {
    let program = |world: &World| steps(world, world.own_card()?, std::env::var("OVERLAP").is_ok());
    if inherited_folder().is_some() {
        return drop(launch(2).run(program).unwrap());
    }
    for &transport in TRANSPORTS {
        let [after, beside] = [None, Some(("OVERLAP", ""))].map(|overlap| {
            let mut job = child(test_of(&program), transport, 2, ".".as_ref());
            let output = job.env(COUNTS, "1").envs(overlap).output().unwrap();
            assert!(output.status.success(), "{}", text_of(&output));
            nccl_count(&text_of(&output), "overlapping")
        });
        // In each of two steps, the layers between the first and the last have two products each.
        let ranks_in_process = if transport == Transport::Threads { 2 } else { 1 };
        let products = ranks_in_process * 2 * 2 * (LAYERS - 2);
        assert!(beside >= after + products, "{beside} against {after} on {transport:?}");
    }
}

#[test]
fn a_world_of_one_uses_nccl_if_asked_to() {
    let program = |world: &World| {
        let x = vector(&[1.0, 2.0]).to(world.own_card()?);
        let sum = world.all_reduce(&x, ReduceOp::Sum)?;
        for result in [sum, world.broadcast(&x, 0)?, world.all_to_all(&x)?] {
            assert_close(&result, &[1.0, 2.0], 0.0);
        }
        Ok(())
    };
    if inherited_folder().is_some() {
        return println!("{:?}", launch(1).run(program));
    }
    let [asked, unasked, wrong] = [Some("1"), None, Some("yes")].map(|value| {
        let mut job = child(test_of(&program), Transport::Threads, 1, ".".as_ref());
        job.env(COUNTS, "1").envs(value.map(|value| ("GRADWRIGHT_NCCL", value)));
        text_of(&job.output().unwrap())
    });
    assert!(asked.contains("Ok([()])") && nccl_count(&asked, "groups") == 3, "{asked}");
    assert!(unasked.contains("Ok([()])") && !unasked.contains("NCCL"), "{unasked}");
    assert!(wrong.contains("GRADWRIGHT_NCCL must be 0 or 1"), "{wrong}");
}

#[test]
fn a_missing_library_is_one_line() {
    let program = |world: &World| steps(world, world.own_card()?, true);
    if inherited_folder().is_some() {
        return launch(2).run(program).map_or_else(|error| eprintln!("error: {error}"), drop);
    }
    // The loader stops at the first file of this name, and the other places are hidden.
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("libnccl.so.2"), "").unwrap();
    let libraries =
        format!("{}:{}", folder.path().display(), std::env::var("LD_LIBRARY_PATH").unwrap());
    for &transport in TRANSPORTS {
        let mut job = child(test_of(&program), transport, 2, folder.path());
        job.env("LD_LIBRARY_PATH", &libraries).env("HOME", folder.path());
        job.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        for place in ["CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"] {
            job.env_remove(place);
        }
        let text = text_of(&job.output().unwrap());
        let lines: Vec<_> = text.lines().filter(|line| line.contains("error:")).collect();
        let words =
            ["NCCL library was not found", "pip install nvidia-nccl-cu13", "GRADWRIGHT_NCCL=0"];
        assert!(lines.len() == 1 && words.iter().all(|w| lines[0].contains(w)), "{text}");
        let text = text_of(&job.env("GRADWRIGHT_NCCL", "0").output().unwrap());
        assert!(text.contains("1 passed") && !text.contains("error:"), "{text}");
    }
}

#[test]
fn ranks_may_change_their_cards() {
    on_ranks(2, |world| {
        for cards in [[0, 1], [1, 0], [1, 1], [0, 1]] {
            let x = sample(world).to(Device::Cuda(cards[world.rank()]));
            assert_close(&world.all_reduce(&x, ReduceOp::Sum)?, &[3.0], 0.0);
        }
        Ok(())
    });
}

#[test]
fn a_bucket_may_have_more_tensors_than_a_group_of_nccl() {
    let _alone = cards_alone();
    let run = launch(2).run(|world| {
        let card = world.own_card()?;
        let mut net: Vec<Param> = (0..2100).map(|_| Param::new(sample(world).to(card))).collect();
        world.broadcast_module(&mut net, 1)?;
        Ok(net.iter().map(|param| param.item::<f64>()).sum::<f64>())
    });
    assert_eq!(run.unwrap(), [4200.0; 2]);
}

#[test]
fn privacy_noise_is_added_once_on_cards() {
    const WIDTH: usize = 4000;
    on_ranks(2, |world| {
        let card = world.own_card()?;
        let mut w = Param::new(Tensor::zeros([WIDTH]).to(card));
        let mut dp = DpSgd::new(PoissonSampler::new(4, 4)?, 1.0, 0.01)?;
        let mut grads = Grads::new(&w).across(world, &mut w)?.summed();
        // Every sample is drawn, and has the gradient (3, 0, 0, …), which is clipped to 1.
        let own = dp.next_batch_across(world).len();
        let x = (Tensor::ones([own, 1]) * 3.0).pad(1, 0, WIDTH - 1, 0.0).to(card).as_samples();
        forward!((&x * &w).sum(1)).backward(&mut grads.clipped(dp.max_norm()));
        dp.privatize_across(&w, &mut grads)?;
        let grad = grads.of(&w).unwrap().detach();
        assert_replicas_identical(world, &Param::new(grad.clone()));

        // Noise from each rank would be 41 % more. Both margins are over 8 standard errors.
        let (grad, deviation) = (grad.to_vec::<f64>(), 0.01 / 4.0);
        let found = (grad[1..].iter().map(|x| x * x).sum::<f64>() / (WIDTH - 1) as f64).sqrt();
        assert!((found / deviation - 1.0).abs() < 0.1, "the noise has deviation {found}");
        assert!((grad[0] - 1.0).abs() < 9.0 * deviation, "the gradient is {}", grad[0]);
        Ok(())
    });
}

#[test]
fn a_rank_that_fails_with_buckets_in_flight_ends_the_launch() {
    let _alone = cards_alone();
    let run = launch(2).run(|world| {
        let mut net = vec![param(&[1.0]), param(&[2.0])];
        net.set_device(world.own_card()?);
        let mut grads = Grads::new(&net).across(world, &mut net)?.bucket_size(1);
        let mut sync = grads.syncing();
        forward!((&net[0] * &net[1]).sum(..)).backward(&mut sync);
        assert!(world.is_root(), "bad sample");
        Ok(sync.finish()?)
    });
    assert_eq!(run.unwrap_err().to_string(), "rank 1 panicked: bad sample");
}

/// Saves after each step, for as long as it can.
fn train_for_ever(world: &World, folder: &Path) -> Outcome {
    let card = world.own_card()?;
    let (mut net, x) = (Square::new(), sample(world).to(card));
    net.set_device(card);
    let mut grads = Grads::new(&net).across(world, &mut net)?;
    for step in 1.. {
        forward!(square(&net.w, &x)).backward(&mut grads);
        grads.reduce()?;
        Sgd::new(0.1).step(&mut net, &mut grads);
        if world.is_root() {
            Checkpoint::new(&net).with_position(step).save(folder.join("last"))?;
        }
    }
    Ok(())
}

#[test]
fn a_failure_of_nccls_network_ends_the_job() {
    let program = |world: &World| train_for_ever(world, &inherited_folder().unwrap());
    if inherited_folder().is_some() {
        let seconds = std::env::var("TIMEOUT").unwrap().parse().unwrap();
        let launch = launch(2).timeout(Duration::from_secs(seconds)).grace(Duration::ZERO);
        panic!("{:?}", launch.run(program));
    }
    let silent = ("SILENT", 3, 3, "timed out after 3s in a transfer by NCCL");
    let broken = ("BROKEN", 60, 0, "failed: NCCL: another rank or the network failed");
    for (fault, timeout, noticed_after, cause) in [silent, broken] {
        for &transport in TRANSPORTS {
            let folder = tempfile::tempdir().unwrap();
            let mut job = child(test_of(&program), transport, 2, folder.path());
            // The broadcast of the model and two reductions get through.
            job.env(format!("GRADWRIGHT_EMULATOR_NCCL_{fault}_AFTER"), "3");
            job.env("TIMEOUT", timeout.to_string()).env("TMPDIR", folder.path());
            let output = job.output().unwrap();
            let (text, last) = (text_of(&output), folder.path().join("last"));
            assert!(!output.status.success() && text.contains(cause), "{transport:?}:\n{text}");
            let taken = last.metadata().unwrap().modified().unwrap().elapsed().unwrap();
            println!("{fault} on {transport:?}: ended after {taken:.2?}");
            assert!(taken < Duration::from_secs(noticed_after + 5));

            // The mean gradient is 5w, so each step halves w.
            let (checkpoint, mut net) = (Checkpoint::read(last).unwrap(), Square::new());
            checkpoint.restore(&mut net).unwrap();
            assert_eq!(checkpoint.position(), 2);
            assert_close(&net.w, &[0.25], 1e-12);
        }
    }
}

#[test]
fn train_on_two_cards_gives_the_weights_of_one_worker_on_the_cpu() {
    let expected = weights_alone("");
    for &transport in TRANSPORTS {
        let flags = "--device cuda --shard --offload";
        let text = assert_trains_to(&expected, (transport, 2), flags, |job| job.env(COUNTS, "1"));
        assert!(nccl_count(&text, "groups") >= 2 * 20);
    }
}

#[test]
fn sharded_parameters_and_experts_go_by_nccl_too() {
    let flags = "--experts 3 --batch 8";
    let on_cards = format!("{flags} --device cuda --shard-parameters");
    assert_trains_to(&weights_alone(flags), (Transport::Threads, 2), &on_cards, |job| job);
}
