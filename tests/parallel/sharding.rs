//! Optimizer state and gradients divided among the ranks.

use gradwright::io::Checkpoint;
use gradwright::optim::{Norm, clip_grad_norm_by};
use gradwright::prelude::*;

use crate::harness::*;
use crate::models::*;

#[test]
fn lamb_has_one_trust_ratio_for_each_tensor() {
    on_ranks(2, |world| {
        let mut net = [param(&[3.0]), param(&[4.0])];
        let lamb = Lamb::new(0.1).weight_decay(0.0).always_adapt(true);
        let mut lamb = Sharded::new(lamb, world, &net);
        let mut grads = Grads::new(&net).across(world, &mut net)?.sharded(&lamb);
        forward!((&net[0] + &net[1]).sum(..)).backward(&mut grads);
        grads.reduce()?;
        assert_eq!(grads.iter().count(), 1);
        lamb.step(&mut net, &mut grads);
        assert_close(&net[0], &[2.7], 1e-12);
        assert_close(&net[1], &[3.6], 1e-12);
        Ok(())
    });
}

#[test]
fn clipping_uses_the_norm_of_all_shards() {
    on_ranks(3, |world| {
        for (norm, total) in [(Norm::L1, 7.0), (Norm::L2, 5.0), (Norm::Inf, 4.0)] {
            let mut net = [param(&[0.0]), param(&[0.0])];
            let mut sgd = Sharded::new(Sgd::new(1.0), world, &net);
            let mut grads = Grads::new(&net).across(world, &mut net)?.sharded(&sgd);
            forward!((&net[0] * 3.0 + &net[1] * 4.0).sum(..)).backward(&mut grads);
            grads.reduce()?;
            assert!((clip_grad_norm_by(&mut grads, 1.0, norm) - total).abs() < 1e-12, "{norm:?}");
            sgd.step(&mut net, &mut grads);
            assert_close(&net[0], &[-3.0 / total], 1e-6);
            assert_close(&net[1], &[-4.0 / total], 1e-6);
        }
        Ok(())
    });
}

#[test]
fn a_shard_takes_no_plain_step_and_no_further_pass() {
    on_ranks(2, |world| {
        let (mut net, x) = (Square::new(), sample(world));
        let mut sgd = Sharded::new(Sgd::new(0.1), world, &net);
        let mut grads = Grads::new(&net).across(world, &mut net)?.sharded(&sgd);
        forward!(square(&net.w, &x)).backward(&mut grads);
        assert!(panic_of(|| sgd.step(&mut net, &mut grads)).contains("have not been reduced"));
        grads.reduce()?;
        assert!(panic_of(|| Sgd::new(0.1).step(&mut net, &mut grads)).contains("one rank's shard"));
        let pass = forward!(square(&net.w, &x));
        assert!(panic_of(|| drop(pass.backward(&mut grads))).contains("reduced to their owners"));
        assert!(panic_of(|| drop(grads.reduce())).contains("reduced to their owners"));
        // A refusal has not disarmed the guard.
        assert!(panic_of(|| Sgd::new(0.1).step(&mut net, &mut grads)).contains("one rank's shard"));
        sgd.step(&mut net, &mut grads);
        assert_close(&net.w, &[0.5], 1e-12);
        Ok(())
    });
}

fn bytes_of(optimizer: &dyn Optimizer) -> usize {
    let bytes = |tensor: &Tensor| tensor.numel() * if tensor.dtype() == DType::F32 { 4 } else { 8 };
    optimizer.named_state().iter().map(|(_, tensor)| bytes(tensor)).sum()
}

#[test]
fn at_four_ranks_each_holds_at_most_30_percent() {
    on_ranks(4, |world| {
        let widths = [784, 64, 512, 128, 256, 256, 128, 256, 128, 64, 10];
        let mut net: Vec<Linear> = widths.windows(2).map(|w| Linear::new(w[0], w[1])).collect();
        let mut whole_net = net.clone();
        let (mut whole, mut whole_grads) = (Adam::new(0.1), Grads::new(&whole_net));
        let mut adam = Sharded::new(Adam::new(0.1), world, &net);
        let mut grads = Grads::new(&net).across(world, &mut net)?.sharded(&adam);
        for (name, param) in net.named_params() {
            grads.set(&name, Tensor::ones(param.shape()));
            whole_grads.set(&name, Tensor::ones(param.shape()));
        }
        grads.reduce()?;
        let held: usize = grads.iter().map(|(_, grad)| grad.numel()).sum();
        assert!(held * 100 <= net.param_count() * 30, "{held} gradient values");
        adam.step(&mut net, &mut grads);
        whole.step(&mut whole_net, &mut whole_grads);

        let (own, all) = (bytes_of(adam.local()), bytes_of(&whole));
        println!("rank {}: {own} of {all} bytes of optimizer state", world.rank());
        assert!(all >= 8 * net.param_count() && own * 100 <= all * 30, "{own} of {all}");
        assert_eq!(bytes_of(&adam), all);
        Ok(())
    });
}

/// The world sizes of a run that is stopped and resumed, and whether each leg is sharded.
const LEGS: [(usize, bool); 4] = [(3, true), (2, true), (1, false), (4, true)];

fn batch_of(step: usize) -> Tensor {
    gradwright::seed(step as u64);
    randn([6, 3])
}

#[test]
fn a_checkpoint_resumes_at_another_world_size_sharded_or_not() {
    on_each(&LEGS.map(|(size, _)| size), |world, folder| {
        let leg = LEGS.iter().position(|(size, _)| *size == world.size()).unwrap();
        for kind in 0..OPTIMIZERS {
            let path = |leg: usize| folder.join(format!("{kind}-{leg}.safetensors"));
            let mut net = Branching::new(leg as u64);
            let mut resumed = optimizer(kind);
            if LEGS[leg].1 {
                resumed = Box::new(Sharded::new(resumed, world, &net));
            }
            if leg > 0 {
                let checkpoint = Checkpoint::read(path(leg - 1))?;
                checkpoint.restore(&mut net)?;
                resumed.load_state(&net, &checkpoint.section("optimizer")?)?;
            }
            let mut grads = Grads::new(&net).across(world, &mut net)?;
            for step in 2 * leg..2 * leg + 2 {
                let x = own_rows(world, &batch_of(step));
                grads.batch(x.size(0));
                forward!(net.loss(&x, step % 3)).backward(&mut grads);
                grads.reduce()?;
                resumed.step(&mut net, &mut grads);
            }
            let state = resumed.named_state();
            if world.is_root() {
                Checkpoint::new(&net).with_section("optimizer", state.clone()).save(path(leg))?;
            }

            let (mut alone, mut unbroken) = (Branching::new(0), optimizer(kind));
            let mut grads = Grads::new(&alone);
            for step in 0..2 * leg + 2 {
                let x = batch_of(step);
                forward!(alone.loss(&x, step % 3)).backward(&mut grads);
                unbroken.step(&mut alone, &mut grads);
            }
            assert_same_weights(&net, &alone, 1e-10);
            assert_eq!(state.len(), unbroken.named_state().len());
            for ((name, found), (expected_name, expected)) in
                state.iter().zip(unbroken.named_state())
            {
                assert_eq!(*name, expected_name);
                assert_close(found, &expected.to_vec(), 1e-10);
            }
        }
        Ok(())
    });
}

#[test]
fn every_rank_refuses_a_bad_checkpoint_and_keeps_only_its_share_of_a_good_one() {
    on_ranks(2, |world| {
        let mut net = [param(&[3.0]), param(&[4.0])];
        let (mut adam, mut grads) = (Adam::new(0.1), Grads::new(&net));
        forward!((&net[0] + &net[1]).sum(..)).backward(&mut grads);
        adam.step(&mut net, &mut grads);
        let mut state = adam.named_state();

        let mut adam = Sharded::new(adam, world, &net);
        assert_eq!(adam.local().named_state().len(), 2 + 3);
        state.retain(|(name, _)| name != "1.exp_avg");
        let error = adam.load_state(&net, &state).unwrap_err().to_string();
        assert!(error.contains("`1.exp_avg` is missing"), "{error}");
        assert_eq!(adam.named_state().len(), 2 + 6);
        Ok(())
    });
}
