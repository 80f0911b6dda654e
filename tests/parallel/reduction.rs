//! What a reduction gives. With the square model a sample's gradient is `2x²`.

use gradwright::prelude::*;

use crate::harness::*;
use crate::models::*;

#[test]
fn local_gradients_2_and_8_give_5() {
    on_ranks(2, |world| {
        let (mut net, x) = (Square::new(), sample(world));
        let mut grads = Grads::new(&net).across(world, &mut net)?;
        forward!(square(&net.w, &x)).backward(&mut grads);
        assert_eq!(value(&grads, "w"), [2.0, 8.0][world.rank()]);
        assert_eq!(grads.reduce()?.count(), 2);
        assert_eq!(value(&grads, "w"), 5.0);

        // The sink decides whether a pass communicates, wherever its forward was written.
        grads.clear();
        let early = forward!(square(&net.w, &x));
        let mut sync = grads.syncing();
        let late = forward!(square(&net.w, &x));
        early.backward(&mut sync);
        sync.finish()?;
        assert_eq!(value(&grads, "w"), 5.0);
        grads.clear();
        late.backward(&mut grads);
        assert_eq!(value(&grads, "w"), [2.0, 8.0][world.rank()]);
        Ok(())
    });
}

#[test]
fn two_backward_passes_of_one_forward_are_both_reduced() {
    on_ranks(2, |world| {
        let (mut net, x) = (Square::new(), sample(world));
        let mut grads = Grads::new(&net).across(world, &mut net)?;
        let pass = forward!([square(&net.w, &x), (&net.w * &x).sum(..)]);
        pass.clone().select(0).backward(&mut grads);
        let mut sync = grads.syncing();
        pass.select(1).backward(&mut sync);
        sync.finish()?;
        assert_eq!(value(&grads, "w"), 6.5);
        Ok(())
    });
}

#[test]
fn ranks_may_use_different_experts_and_one_may_be_unused() {
    on_ranks(2, |world| {
        for bucket_size in [1, 1000] {
            let (mut experts, x) = (vec![param(&[1.0]); 3], sample(world));
            let mut grads =
                Grads::new(&experts).across(world, &mut experts)?.bucket_size(bucket_size);
            let mut sync = grads.syncing();
            forward!(square(&experts[world.rank()], &x)).backward(&mut sync);
            sync.finish()?;
            assert_eq!([value(&grads, "0"), value(&grads, "1")], [1.0, 4.0]);
            assert!(grads.get("2").is_none());
        }
        Ok(())
    });
}

#[test]
fn a_rank_that_runs_out_of_data_weighs_nothing() {
    on_ranks(2, |world| {
        for counted in [false, true] {
            let (mut net, x) = (Square::new(), sample(world));
            let mut grads = Grads::new(&net).across(world, &mut net)?;
            let (mut left, mut seen) = (world.rank() + 1, Vec::new());
            loop {
                if left > 0 {
                    left -= 1;
                    if counted {
                        grads.batch(1);
                    }
                    forward!(square(&net.w, &x)).backward(&mut grads);
                }
                let reduced = grads.reduce()?;
                if reduced.is_empty() {
                    break;
                }
                seen.push((reduced.count(), value(&grads, "w")));
                Sgd::new(0.0).step(&mut net, &mut grads);
            }
            assert_eq!(seen, [(2, 5.0), (1, 8.0)]);
        }
        let evaluated = Tensor::scalar(world.share(5).len() as i64);
        assert_eq!(world.all_reduce(&evaluated, ReduceOp::Sum)?.item::<i64>(), 5);
        Ok(())
    });
}

#[test]
fn ranks_weigh_by_their_samples_or_are_summed() {
    on_ranks(2, |world| {
        let x = [vector(&[1.0]), vector(&[2.0, 3.0, 4.0])][world.rank()].clone();
        for (summed, counted, expected) in
            [(false, true, 15.0), (true, true, 60.0), (true, false, 64.0 / 3.0)]
        {
            let mut net = Square::new();
            let grads = Grads::new(&net).across(world, &mut net)?;
            let mut grads = if summed { grads.summed() } else { grads };
            if counted {
                grads.batch(x.numel());
            }
            forward!(square(&net.w, &x)).backward(&mut grads);
            assert_eq!(grads.reduce()?.count(), if counted { 4 } else { 2 });
            assert_close(grads.get("w").unwrap(), &[expected], 1e-12);
        }
        Ok(())
    });
}

#[test]
fn a_window_may_go_on_after_a_reduction() {
    on_ranks(2, |world| {
        let mut net = Square::new();
        let mut grads = Grads::new(&net).across(world, &mut net)?;
        let windows: [[&[f64]; 2]; 2] = [[&[], &[2.0]], [&[1.0, 3.0], &[4.0]]];
        for x in windows.map(|parts| vector(parts[world.rank()])) {
            if x.numel() > 0 {
                grads.batch(x.numel());
                forward!(square(&net.w, &x)).backward(&mut grads);
            }
            grads.reduce()?;
        }
        assert_close(grads.get("w").unwrap(), &[15.0], 1e-12);
        Ok(())
    });
}

#[test]
fn a_rank_with_a_count_of_zero_adds_no_nan() {
    on_ranks(2, |world| {
        let mut net = Square::new();
        let mut grads = Grads::new(&net).across(world, &mut net)?;
        let x = vector(&[[f64::NAN, 2.0][world.rank()]]);
        grads.batch(world.rank());
        forward!(square(&net.w, &x)).backward(&mut grads);
        assert_eq!(grads.reduce()?.count(), 1);
        assert_eq!(value(&grads, "w"), 8.0);
        Ok(())
    });
}

#[test]
fn parameters_and_buffers_of_any_dtype_start_as_on_rank_0() {
    on_ranks(3, |world| {
        let own = world.rank() + 7;
        let single = Param::new(Tensor::ones([1]) * own);
        let mut model = (param(&[own as f64]), single, Buffer::new(Tensor::scalar(own as i64)));
        let mut grads = Grads::new(&model).across(world, &mut model)?;
        assert_eq!([model.0.item::<f64>(), model.1.item(), model.2.get().item()], [7.0; 3]);

        forward!([(&model.0 * own).sum(..), (&model.1 * own).sum(..)]).backward(&mut grads);
        grads.reduce()?;
        for (name, dtype) in [("0", DType::F64), ("1", DType::F32)] {
            assert_eq!(grads.get(name).unwrap().dtype(), dtype);
            assert_close(grads.get(name).unwrap(), &[8.0], 1e-6);
        }
        Ok(())
    });
}

#[test]
fn a_step_needs_a_reduction_or_keep_local() {
    on_each(&[1, 2], |world, _| {
        let (mut net, x) = (Square::new(), sample(world));
        let mut grads = Grads::new(&net).across(world, &mut net)?;
        forward!(square(&net.w, &x)).backward(&mut grads);
        let mut sgd = Sgd::new(0.125);
        assert!(panic_of(|| sgd.step(&mut net, &mut grads)).contains("have not been reduced"));
        grads.keep_local();
        sgd.step(&mut net, &mut grads);
        assert_eq!(net.w.item::<f64>(), [0.75, 0.0][world.rank()]);

        forward!(square(&net.w, &x)).backward(&mut grads);
        assert!(panic_of(|| sgd.step(&mut net, &mut grads)).contains("have not been reduced"));
        Ok(())
    });
}

#[test]
fn misuse_that_would_change_the_result_is_refused() {
    on_ranks(2, |world| {
        let (mut net, x) = (Square::new(), sample(world));
        let mut other = net.clone();
        let wrong_model = panic_of(|| drop(Grads::new(&net).across(world, &mut other)));
        assert!(wrong_model.contains("across: `w` is not a parameter"), "{wrong_model}");

        let mut grads = Grads::new(&net).across(world, &mut net)?.summed();
        let pass = forward!(square(&net.w, &x));
        let mut sync = grads.syncing();
        pass.clone().backward(&mut sync);
        assert!(panic_of(|| drop(pass.clone().backward(&mut sync))).contains("only the last pass"));
        // Forgetting `finish` loses nothing.
        drop(sync);
        assert_eq!(value(&grads, "w"), 10.0);
        assert!(panic_of(|| drop(pass.backward(&mut grads))).contains("already hold a sum"));
        Ok(())
    });
}
