//! Ranks together with Jacobians, contrastive losses and privacy.

use gradwright::Jacobian;
use gradwright::parallel::all_gather;
use gradwright::prelude::*;
use gradwright::privacy::{DpSgd, PoissonSampler};

use crate::harness::*;
use crate::models::*;

#[test]
fn jacobians_are_averaged_before_pcgrad() {
    on_ranks(2, |world| {
        let mut w = param(&[0.0, 0.0]);
        let mut jacobian = Jacobian::new(&w, 2).across(world, &mut w)?;
        let (a, b) = (vector(&[1.0, 0.0]), vector(&[[-1.0, 1.0][world.rank()], 1.0]));
        forward!([(&w * &a).sum(..), (&w * &b).sum(..)]).backward(&mut jacobian);
        let mut grads = Grads::new(&w);
        assert!(
            panic_of(|| drop(jacobian.aggregate(&mut PcGrad::new(), &mut grads)))
                .contains("reduce")
        );
        jacobian.reduce()?;
        jacobian.aggregate(&mut PcGrad::new(), &mut grads)?;
        assert_close(grads.of(&w).unwrap(), &[1.0, 1.0], 1e-12);
        assert!(jacobian.reduce()?.is_empty());
        Ok(())
    });
}

#[test]
fn each_loss_is_weighted_by_its_own_counts() {
    on_ranks(2, |world| {
        let (mut net, x) = (Square::new(), sample(world));
        let mut jacobian = Jacobian::new(&net, 3).across(world, &mut net)?;
        jacobian.batch(&[[1, 2, 0], [2, 0, 0]][world.rank()]);
        let mut sync = jacobian.syncing();
        forward!([square(&net.w, &x), square(&net.w, &x), square(&net.w, &x)]).backward(&mut sync);
        assert_eq!(sync.finish()?.counts(), [3, 2, 0]);
        assert_close(jacobian.row(0).get("w").unwrap(), &[6.0], 1e-12);
        assert_eq!(value(jacobian.row(1), "w"), 2.0);
        assert!(jacobian.row(2).get("w").is_none());
        Ok(())
    });
}

/// Two losses that conflict.
#[graph]
fn tasks(net: &Branching, x: &Tensor) -> [Tensor; 2] {
    let pull = net.forward(x, 1) + x.narrow(1, 0, 2) * 2.0;
    [net.loss(x, 0), (&pull * &pull).mean(..)]
}

#[test]
fn pcgrad_with_windows_and_a_sharded_optimizer_equals_one_process() {
    on_each(&[2, 3], |world, _| {
        let (mut net, mut alone) = (Branching::new(world.rank() as u64), Branching::new(0));
        let mut jacobian = Jacobian::new(&net, 2).across(world, &mut net)?.bucket_size(20);
        let mut sgd = Sharded::new(optimizer(0), world, &net);
        let (mut whole, mut whole_sgd) = (Jacobian::new(&alone, 2), optimizer(0));
        let (mut grads, mut whole_grads) = (Grads::new(&net), Grads::new(&alone));
        let (mut pcgrad, mut whole_pcgrad) = (PcGrad::new(), PcGrad::new());
        for _ in 0..20 {
            let x = randn([11, 3]);
            for x in own_rows(world, &x).split(3, 0) {
                jacobian.batch(&[x.size(0); 2]);
                forward!(tasks(&net, &x)).backward(&mut jacobian);
            }
            jacobian.reduce()?;
            jacobian.aggregate(&mut pcgrad, &mut grads)?;
            sgd.step(&mut net, &mut grads);

            forward!(tasks(&alone, &x)).backward(&mut whole);
            whole.aggregate(&mut whole_pcgrad, &mut whole_grads)?;
            whole_sgd.step(&mut alone, &mut whole_grads);
        }
        assert_same_weights(&net, &alone, 1e-9);
        assert_replicas_identical(world, &net);
        Ok(())
    });
}

/// InfoNCE of some rows against all, where each row's target is its own position.
#[graph]
fn contrastive(rows: &Tensor, all: &Tensor, first: usize, scale: &Tensor) -> Tensor {
    let logits = rows.matmul(&all.tanh().transpose(0, 1)) * scale;
    cross_entropy(&logits, &(Tensor::arange(rows.size(0)) + first))
}

#[test]
fn a_contrastive_loss_over_all_ranks_has_the_gradient_of_one_process() {
    on_ranks(3, |world| {
        // Two samples leave a rank with none, and each rank takes a branch of its own.
        for (samples, counted, own_rows_only) in [
            (6, false, false),
            (6, false, true),
            (7, true, false),
            (7, true, true),
            (2, true, false),
        ] {
            let mut net = (Branching::new(0), param(&[1.5]));
            let x = randn([samples, 3]);
            let own = own_rows(world, &x);
            let sizes = world.all_gather(&Tensor::from_vec(vec![own.size(0) as i64], [1]))?;
            let sizes: Vec<usize> = sizes.to_vec::<i64>().iter().map(|&n| n as usize).collect();
            let (parts, mut expected) = (x.split_sizes(&sizes, 0), Grads::new(&net));
            forward!({
                let mut embedded = vec![];
                for (rank, part) in parts.iter().enumerate() {
                    if part.size(0) > 0 {
                        embedded.push(net.0.forward(part, rank));
                    }
                }
                let all = cat(&embedded, 0);
                contrastive(&all, &all, 0, &net.1)
            })
            .backward(&mut expected);

            let mut grads = Grads::new(&net).across(world, &mut net)?.bucket_size(1);
            if counted {
                grads.batch(own.size(0));
            }
            let (first, mut sync) = (world.share(samples).start, grads.syncing());
            forward!({
                let embedded = net.0.forward(&own, world.rank());
                let all = all_gather(&embedded, world);
                if own_rows_only {
                    contrastive(&embedded, &all, first, &net.1)
                } else {
                    contrastive(&all, &all, 0, &net.1)
                }
            })
            .backward(&mut sync);
            sync.finish()?;
            assert_eq!(grads.iter().count(), expected.iter().count());
            for (name, grad) in expected.iter() {
                assert_close(grads.get(name).unwrap(), &grad.to_vec(), 1e-12);
            }
        }
        Ok(())
    });
}

#[test]
fn a_rank_that_ignores_the_gathered_rows_still_gets_its_gradient() {
    on_ranks(2, |world| {
        let (mut net, x) = ([param(&[1.0]), param(&[1.0])], sample(world));
        let mut jacobian = Jacobian::new(&net, 2).across(world, &mut net)?.bucket_size(1);
        jacobian.batch(&[[1, 3], [3, 1]][world.rank()]);
        let mut sync = jacobian.syncing();
        forward!({
            // On rank 1 the first bucket is ready before the gather's backward, on rank 0 after.
            let scale = if world.is_root() { &net[1] * 1.0 } else { vector(&[1.0]) };
            let all = all_gather(&(&net[0] * &x * scale), world);
            let loss = if world.is_root() { (&all * &all).sum(..) } else { net[1].sum(..) };
            [&loss * 1.0, &loss * 2.0]
        })
        .backward(&mut sync);
        sync.finish()?;
        // Rank 0's loss is a²b² + 4a², and rank 1's is b.
        assert_close(&jacobian.stacked(), &[2.5, 1.25, 15.0, 3.5], 1e-12);
        Ok(())
    });
}

#[test]
fn privacy_noise_is_added_once() {
    const WIDTH: usize = 4000;
    on_ranks(3, |world| {
        let mut w = Param::new(Tensor::zeros([WIDTH]));
        let mut dp = DpSgd::new(PoissonSampler::new(4, 4)?, 1.0, 0.01)?;
        let mut sgd = Sharded::new(Sgd::new(1.0), world, &w);
        let mut grads = Grads::new(&w).across(world, &mut w)?.summed();
        // Every sample is drawn, and has the gradient (3, 0, 0, …), which is clipped to 1.
        let own = dp.next_batch_across(world).len();
        let x = (Tensor::ones([own, 1]) * 3.0).pad(1, 0, WIDTH - 1, 0.0).as_samples();
        forward!((&x * &w).sum(1)).backward(&mut grads.clipped(dp.max_norm()));
        dp.privatize_across(&w, &mut grads)?;
        assert_replicas_identical(world, &Param::new(grads.of(&w).unwrap().detach()));
        sgd.step(&mut w, &mut grads);

        // Noise from each rank would be 73 % more. Both margins are over 8 standard errors.
        let (stepped, deviation) = (w.to_vec::<f64>(), 0.01 / 4.0);
        let found = (stepped[1..].iter().map(|x| x * x).sum::<f64>() / (WIDTH - 1) as f64).sqrt();
        assert!((found / deviation - 1.0).abs() < 0.1, "the noise has deviation {found}");
        assert!((stepped[0] + 1.0).abs() < 9.0 * deviation, "the step is {}", stepped[0]);
        Ok(())
    });
}
