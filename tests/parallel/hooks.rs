//! Editing gradients before, during and after a reduction.

use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gradwright::parallel::{Bucket, Error, bf16_compressed};
use gradwright::prelude::*;

use crate::harness::*;
use crate::models::*;

fn plain_sum(bucket: &Bucket<'_>) -> Result<Tensor, Error> {
    bucket.world().all_reduce(bucket.values(), ReduceOp::Sum)
}

#[test]
fn a_local_clamp_to_4_gives_3_however_it_is_set_up() {
    on_ranks(2, |world| {
        let (mut net, x) = (Square::new(), sample(world));
        let clamp = |_: &str, grad: &Tensor| grad.clamp(None, 4.0);
        let before_joining = Hooks::new().on(At::module(&net), clamp);
        let mut grads = Grads::new(&net).across(world, &mut net)?;
        let after_joining = Hooks::new().on(At::params("w").accumulated(), clamp);
        for mut hooks in [before_joining, after_joining] {
            let mut sync = grads.syncing();
            forward!(square(&net.w, &x)).backward(&mut sync.with_hooks(&mut hooks));
            sync.finish()?;
            assert_eq!(value(&grads, "w"), 3.0);
            grads.clear();
        }
        forward!(square(&net.w, &x)).backward(&mut grads);
        grads.update(&net, clamp);
        grads.reduce()?;
        assert_eq!(value(&grads, "w"), 3.0);
        Ok(())
    });
}

#[test]
fn reduced_hooks_see_the_mean_in_order() {
    on_ranks(2, |world| {
        let (mut net, x) = (Square::new(), sample(world));
        let grads = Grads::new(&net).across(world, &mut net)?;
        let mut grads = grads.on_reduced(|_, grad| grad + 1.0).on_reduced(|name, grad| {
            assert_eq!(name, "w");
            grad * grad
        });
        forward!(square(&net.w, &x)).backward(&mut grads);
        grads.reduce()?;
        assert_eq!(value(&grads, "w"), 36.0);
        Ok(())
    });
}

#[test]
fn a_window_sends_each_bucket_once_and_in_one_order() {
    on_ranks(2, |world| {
        let mut net = Branching::new(0);
        let sent = Arc::new(Mutex::new(Vec::new()));
        let log = sent.clone();
        let grads = Grads::new(&net).across(world, &mut net)?.bucket_size(12);
        let mut grads = grads.on_bucket(move |bucket| {
            log.lock().unwrap().push(bucket.names().join(" "));
            plain_sum(bucket)
        });
        let (x, mut expected) = (randn([4, 3]), Grads::new(&net));
        for (rank, micro_batch) in [(0, 0), (0, 1), (0, 2), (1, 3)] {
            let pass = forward!(net.loss(&x.narrow(0, micro_batch, 1), rank));
            expected.batch(1);
            pass.clone().backward(&mut expected);
            if rank == world.rank() {
                grads.batch(1);
                pass.backward(&mut grads);
            }
        }
        assert!(sent.lock().unwrap().is_empty());
        grads.reduce()?;
        let buckets = ["head", "experts.1", "experts.0", "trunk"];
        assert_eq!(*sent.lock().unwrap(), buckets.map(|of| format!("{of}.weight {of}.bias")));
        assert_eq!(grads.iter().count(), 8);
        for (name, grad) in expected.iter() {
            assert_close(grads.get(name).unwrap(), &grad.to_vec(), 1e-12);
        }
        Ok(())
    });
}

#[test]
fn a_bucket_is_reduced_before_the_backward_pass_ends() {
    on_ranks(2, |world| {
        let mut net = Branching::new(0);
        let (done, reduced) = channel();
        let grads = Grads::new(&net).across(world, &mut net)?.bucket_size(12);
        let mut grads = grads.on_bucket(move |bucket| {
            plain_sum(bucket).inspect(|_| done.send(bucket.names()[0].to_owned()).unwrap())
        });
        // This holds up the backward pass at the first layer until the last has been reduced.
        let mut first = None;
        let mut hooks = Hooks::new().on(At::params("trunk.weight"), |_: &str, _: &Tensor| {
            first = reduced.recv_timeout(Duration::from_secs(30)).ok();
        });
        let (x, mut sync) = (randn([4, 3]), grads.syncing());
        forward!(net.loss(&x, 0)).backward(&mut sync.with_hooks(&mut hooks));
        sync.finish()?;
        drop(hooks);
        assert_eq!(first.as_deref(), Some("head.weight"));
        Ok(())
    });
}

#[test]
fn bf16_compression_rounds_to_eight_bits() {
    on_ranks(3, |world| {
        let mut w = Param::new(Tensor::zeros([7]));
        let mut grads = Grads::new(&w).across(world, &mut w)?.summed().on_bucket(bf16_compressed);
        let (step, inf) = (2f32.powi(-8), f32::INFINITY);
        let local = [
            [1.0 + step, 1.0 + 3.0 * step, 1.0, -1.0, inf, 256.0, f32::NAN],
            [0.0, 0.0, 2.0, -0.5, 1.0, 1.0, 1.0],
            [0.0, 0.0, 4.0, 0.25, 1.0, 1.0, 1.0],
        ];
        let x = Tensor::from_vec(local[world.rank()].to_vec(), [7]);
        forward!((&w * &x).sum(..)).backward(&mut grads);
        grads.reduce()?;
        // The first two are ties, which go to the even neighbour. Adding in bf16 would give 256.
        let sum = grads.of(&w).unwrap().to_vec::<f32>();
        assert_eq!(sum[..6], [1.0, 1.0 + 4.0 * step, 7.0, -1.25, inf, 258.0]);
        assert!(sum[6].is_nan());
        Ok(())
    });
}
