//! Parameters that one rank holds, and that a block gathers for its call.

use gradwright::parallel::bf16_compressed;
use gradwright::prelude::*;
use gradwright::privacy::{DpSgd, PoissonSampler};

use crate::harness::*;
use crate::models::*;
use crate::stack::*;

#[test]
fn every_optimizer_gives_the_weights_of_one_process() {
    on_each(&[1, 2, 4], |world, _| {
        for kind in 0..OPTIMIZERS {
            let (mut net, mut alone) = (Stack::sharded(world), Stack::new(0));
            let (mut divided, mut grads) = join(world, &mut net, kind);
            let (mut whole, mut whole_grads) = (optimizer(kind), Grads::new(&alone));
            for step in 0..3 {
                let x = batch_of(step, 10);
                // On four ranks the second piece leaves one rank with no rows.
                for piece in x.split_sizes(&[7, 3], 0) {
                    let own = own_rows(world, &piece);
                    grads.batch(own.size(0));
                    forward!(net.loss(&own)).backward(&mut grads);
                }
                assert_eq!(grads.reduce()?.count(), 10);
                forward!(alone.loss(&x)).backward(&mut whole_grads);
                assert_same_shards(world, &grads, &whole_grads, 1e-12);
                let norms = [&mut *grads, &mut whole_grads].map(|grads| clip_grad_norm(grads, 0.1));
                assert!(norms[1] > 0.1 && (norms[0] - norms[1]).abs() < 1e-12, "{norms:?}");
                divided.step(&mut net, &mut grads);
                whole.step(&mut alone, &mut whole_grads);
            }
            assert_same_weights(&net, &alone, 1e-10);
            let x = batch_of(9, 2);
            assert_close(&net.logits(&x, true), &alone.logits(&x, true).to_vec(), 1e-10);
        }
        Ok(())
    });
}

#[test]
fn each_sharded_parameter_is_on_exactly_one_rank() {
    on_ranks(3, |world| {
        let mut net = Stack::sharded(world);
        let here: Vec<i64> = net.named_params().iter().map(|(_, p)| p.is_here().into()).collect();
        let holders = world.all_reduce(&Tensor::from_vec(here, [17]), ReduceOp::Sum)?;
        assert_eq!(holders.to_vec::<i64>(), [&[1; 15][..], &[3, 3]].concat());
        assert_eq!(net.param_count(), Stack::new(0).param_count());
        assert_eq!(summary(&net).to_string(), summary(&Stack::new(0)).to_string());

        let (name, away) = net.named_params().into_iter().find(|(_, p)| !p.is_here()).unwrap();
        let own_name = name.strip_prefix("blocks.").unwrap();
        for read in [&(|| drop(away.to_vec::<f64>())) as &dyn Fn(), &|| drop(away * 2.0)] {
            assert_says(&panic_of(read), &format!("the values of `{own_name}` are on rank"));
        }
        let zeros = Tensor::full(away.shape(), 0.0, DType::F64);
        assert_says(&panic_of(|| net.param_mut(&name).set(zeros)), "cannot be changed here");
        assert!(!net.clone().param(&name).is_here());

        let whole = gathered(&net.blocks);
        assert!(whole.named_params().iter().all(|(_, param)| param.is_here()));
        assert_same_weights(&whole, &Stack::new(0).blocks, 0.0);
        Ok(())
    });
}

#[test]
fn ranks_and_passes_weigh_as_they_do_without_sharded_parameters() {
    on_ranks(3, |world| {
        // Rank 0 has no labels at first, and rank 2 none at the end. Most labels are on rank 1.
        let labels = [[-100, -100, 1, 2, 0, 3], [2, 0, 3, -100, -100, -100]];
        for way in ["batch", "averaging", "summed", "weigh", "plain"] {
            let [found, expected] = [Stack::sharded(world), Stack::new(0)].map(|mut net| {
                let mut grads = Grads::new(&net);
                if way == "averaging" {
                    grads = grads.averaging();
                }
                let mut grads = grads.across(world, &mut net).unwrap();
                if !net.named_params().iter().all(|(_, param)| param.is_here()) {
                    grads = grads.sharded(&Sharded::new(Sgd::new(0.1), world, &net));
                }
                if way == "summed" {
                    grads = grads.summed();
                }
                for (pass, labels) in labels.iter().enumerate() {
                    let labels = Tensor::from_vec(labels.to_vec(), [6]);
                    let [x, labels] =
                        [batch_of(pass, 6), labels].map(|all| rows_of(world, &all, &[2, 3, 1]));
                    match way {
                        "batch" | "summed" => grads.batch(x.size(0)),
                        "weigh" => grads.weigh((pass + world.rank()) as f64),
                        _ => {}
                    }
                    // A branch that only one rank takes, in one pass.
                    let branches = (world.rank(), pass) == (1, 1);
                    let pass = match way {
                        "batch" | "averaging" => {
                            forward!(cross_entropy(&net.logits(&x, branches), &labels))
                        }
                        _ => forward!(net.logits(&x, branches).pow(2).mean(..)),
                    };
                    pass.backward(&mut grads);
                }
                grads.reduce().unwrap();
                grads
            });
            assert!(expected.get("blocks.1.sometimes.weight").is_some(), "{way}");
            assert!(expected.get("blocks.1.unused").is_none());
            assert_same_shards(world, &found, &expected, 1e-12);
        }
        Ok(())
    });
}

#[test]
fn a_rank_that_no_gradient_reaches_still_replays() {
    on_ranks(2, |world| {
        let (mut net, alone, x) = (Stack::sharded(world), Stack::new(0), batch_of(0, 4));
        let (_, mut grads) = join(world, &mut net, 0);
        let mut sync = grads.syncing();
        let pass = forward!({
            let loss = net.loss(&x);
            if world.is_root() { loss } else { net.head.weight.sum(..) }
        });
        // A dry sweep on one rank alone sends nothing.
        assert!(!world.is_root() || pass.order(&net).len() == 8);
        pass.backward(&mut sync);
        sync.finish()?;
        let mut expected = Grads::new(&alone);
        forward!((alone.loss(&x) + alone.head.weight.sum(..)) / 2.0).backward(&mut expected);
        assert_same_shards(world, &grads, &expected, 1e-12);
        Ok(())
    });
}

#[test]
fn hooks_see_each_pass_whole_and_clearing_drops_what_has_left() {
    on_ranks(2, |world| {
        let (mut net, alone) = (Stack::sharded(world), Stack::new(0));
        let (_, grads) = join(world, &mut net, 0);
        let mut grads = grads.on_reduced(|_, grad| grad * 3.0);
        forward!(net.loss(&batch_of(7, 2))).backward(&mut grads);
        grads.clear();

        let clamp = |_: &str, grad: &Tensor| grad.clamp(-0.01, 0.01);
        let x = batch_of(0, 4);
        let own = own_rows(world, &x);
        forward!(net.loss(&own)).backward(&mut grads.hooked(clamp));
        grads.reduce()?;
        let mut expected = Grads::new(&alone);
        for half in x.split(2, 0) {
            forward!(alone.loss(&half)).backward(&mut expected.hooked(clamp));
        }
        expected.update(&alone, |_, grad| grad * 1.5);
        assert_same_shards(world, &grads, &expected, 1e-12);
        Ok(())
    });
}

#[test]
fn frozen_blocks_routes_and_gradient_penalties_work() {
    #[graph]
    fn losses(net: &Stack, x: &Tensor) -> [Tensor; 2] {
        let slope = grad!(|x| net.logits(x, true).sum(..), x);
        [net.loss(x), slope.pow(2).mean(..)]
    }
    on_ranks(2, |world| {
        let (mut net, mut alone, x) = (Stack::sharded(world), Stack::new(0), batch_of(0, 5));
        [&mut net, &mut alone].into_iter().for_each(|net| net.blocks[1].freeze());
        let (_, mut grads) = join(world, &mut net, 0);
        let own = own_rows(world, &x);
        grads.batch(own.size(0));
        forward!(losses(&net, &own)).route(0, &net.blocks[2]).backward(&mut grads);
        grads.reduce()?;
        let mut expected = Grads::new(&alone);
        forward!(losses(&alone, &x)).route(0, &alone.blocks[2]).backward(&mut expected);
        assert_same_shards(world, &grads, &expected, 1e-12);
        Ok(())
    });
}

#[test]
fn a_jacobian_and_per_sample_gradients_are_whole_on_every_rank() {
    on_ranks(2, |world| {
        let (mut net, mut alone, x) = (Stack::sharded(world), Stack::new(0), batch_of(0, 4));
        let mut sgd = Sharded::new(Sgd::new(0.1), world, &net);
        let mut jacobian = Jacobian::new(&net, 2).across(world, &mut net)?.bucket_size(1);
        let own = own_rows(world, &x);
        let mut sync = jacobian.syncing();
        forward!([net.loss(&own), -net.logits(&own, true).mean(..)]).backward(&mut sync);
        sync.finish()?;
        let mut grads = Grads::new(&net);
        jacobian.aggregate(&mut PcGrad::new(), &mut grads)?;
        sgd.step(&mut net, &mut grads);

        let (mut whole, mut grads) = (Jacobian::new(&alone, 2), Grads::new(&alone));
        forward!([alone.loss(&x), -alone.logits(&x, true).mean(..)]).backward(&mut whole);
        whole.aggregate(&mut PcGrad::new(), &mut grads)?;
        Sgd::new(0.1).step(&mut alone, &mut grads);
        assert_same_weights(&net, &alone, 1e-12);

        let [found, expected] = [&net, &alone].map(|net| {
            let (mut norms, x) = (SampleNorms::new(net), own.as_samples());
            forward!(net.logits(&x, true).pow(2).sum(1)).backward(&mut norms);
            norms.norms()
        });
        assert_close(&found, &expected.to_vec(), 1e-12);
        Ok(())
    });
}

#[test]
fn what_would_miss_a_gradient_that_has_left_is_refused() {
    on_ranks(2, |world| {
        let (mut net, x) = (Stack::sharded(world), batch_of(0, 2));
        let (mut sgd, mut grads) = join(world, &mut net, 0);
        forward!(net.loss(&x)).backward(&mut grads);
        assert!(grads.get("head.weight").is_some());
        for (op, message) in [
            ("Grads::get", panic_of(|| _ = grads.get("blocks.0.layer.weight"))),
            ("Grads::iter", panic_of(|| _ = grads.iter().count())),
            ("Grads::update", panic_of(|| grads.update(&net, |_, grad| grad * 2.0))),
            ("Grads::divide", panic_of(|| grads.divide(2))),
            ("Grads::of", panic_of(|| sgd.step(&mut net, &mut grads))),
        ] {
            assert_says(&message, &format!("{op}: `blocks.0.layer.weight` is on one rank alone"));
        }
        assert_says(&panic_of(|| _ = grads.local()), "local: with sharded parameters");
        assert_says(&panic_of(|| grads.keep_local()), "keep_local: with sharded parameters");
        grads.reduce()?;
        sgd.step(&mut net, &mut grads);

        let mut dp = DpSgd::new(PoissonSampler::new(4, 4)?, 1.0, 1.0)?;
        let mut summed = Grads::new(&net).across(world, &mut net)?.summed();
        assert_says(&panic_of(|| _ = dp.privatize_across(&net, &mut summed)), "sharded parameters");
        let mut grads = grads.on_bucket(bf16_compressed);
        let pass = forward!(net.loss(&x));
        assert_says(&panic_of(|| _ = pass.backward(&mut grads)), "`on_bucket` would miss them");
        Ok(())
    });
}

/// Why two ranks end, which each do this with a sharded stack.
fn failure(
    scenario: impl Fn(&World, &mut Stack, &mut gradwright::parallel::Distributed<Grads>) + Sync,
) -> String {
    failure_of(2, |world| {
        let mut net = Stack::sharded(world);
        let (_, mut grads) = join(world, &mut net, 0);
        scenario(world, &mut net, &mut grads);
        Ok(grads.reduce().map(drop)?)
    })
}

#[test]
fn ranks_out_of_step_end_with_the_cause() {
    let x = &batch_of(0, 2);
    let skips_a_pass = failure(|world, net, grads| {
        world.is_root().then(|| forward!(net.loss(x)).backward(grads));
    });
    assert_says(&skips_a_pass, "whose block every rank must run, but rank 1 is at the reduction");
    let other_block = failure(|world, net, _| drop(net.blocks[world.rank()].kept(x)));
    assert_says(&other_block, "rank 1 is at the gathering of `1.layer.weight`");
    let clears_alone = failure(|world, net, grads| {
        forward!(net.loss(x)).backward(grads);
        world.is_root().then(|| grads.clear());
    });
    assert_says(&clears_alone, "rank 0 has 0 passes since the last step or `clear`");
    let counts_alone = failure(|world, net, grads| {
        world.is_root().then(|| grads.batch(2));
        forward!(net.loss(x)).backward(grads);
    });
    assert_says(&counts_alone, "rank 1 has no count from `batch`");
    let counts_late = failure(|_, net, grads| {
        forward!(net.loss(x)).only(&net.blocks).backward(grads);
        grads.batch(2);
    });
    assert_says(&counts_late, "a pass with no sample count");
    let starts_empty = failure(|world, net, grads| {
        for rows in [2 * world.rank(), 2] {
            let own = x.narrow(0, 0, rows);
            forward!(net.loss(&own)).backward(grads);
        }
    });
    assert_says(&starts_empty, "Open each micro-batch with `batch`");
}

#[test]
fn misuse_is_refused_by_name() {
    let x = &batch_of(0, 2);
    let not_gathered = failure(|_, net, _| drop(net.blocks[0].layer.forward(x)));
    assert_says(&not_gathered, "Call its block as `gathered(&block)`");
    let too_late = failure(|world, net, _| world.shard_parameters(&mut net.head).unwrap());
    assert_says(&too_late, "`weight` is already joined to the other ranks");
    let accumulated = failure(|_, net, grads| {
        let at = At::module(&net.blocks[2].layer).accumulated();
        let mut hooks = Hooks::new().on(at, |_: &str, _: &Tensor| {});
        forward!(net.loss(x)).backward(&mut grads.with_hooks(&mut hooks));
    });
    assert_says(&accumulated, "its accumulated gradient is on the rank that holds it");
    let plain_optimizer = failure(|world, net, _| {
        let mut grads = Grads::new(net).across(world, net).unwrap();
        forward!(net.loss(x)).backward(&mut grads);
        grads.reduce().unwrap();
        Sgd::new(0.1).step(net, &mut grads);
    });
    assert_says(&plain_optimizer, "Step with a `Sharded` optimizer");
    let optimizer_first = failure_of(2, |world| {
        let mut net = Stack::new(0);
        let sgd = Sharded::new(Sgd::new(0.1), world, &net);
        net.blocks.iter_mut().rev().try_for_each(|block| world.shard_parameters(block))?;
        drop(Grads::new(&net).across(world, &mut net)?.sharded(&sgd));
        Ok(())
    });
    assert_says(&optimizer_first, "Call `shard_parameters` first");
}
