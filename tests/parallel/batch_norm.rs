//! Batch norm over the samples of all ranks.

use gradwright::parallel::Mixture;
use gradwright::prelude::*;

use crate::harness::*;
use crate::models::*;
use crate::stack::{join, rows_of};

fn net() -> Sequential {
    gradwright::seed(0);
    let images = Sequential::new().then(Conv2d::new(1, 3, 2)).then(BatchNorm::new(3)).then(Tanh);
    let rows = Sequential::new().then(Linear::new(12, 2)).then(BatchNorm::new(2).no_affine());
    let mut net = images.then(Flatten).then(rows);
    net.set_dtype(DType::F64);
    net
}

#[graph]
fn loss(net: &Sequential, x: &Tensor) -> Tensor {
    (net.forward(x) - x.flatten(1).narrow(1, 0, 2)).pow(2).mean(..)
}

#[graph(recompute)]
fn recomputed(net: &Sequential, x: &Tensor) -> Tensor {
    loss(&gathered(net), x)
}

#[test]
fn uneven_ranks_train_and_track_as_one_process() {
    on_ranks(3, |world| {
        for is_sharded in [false, true] {
            let (mut shared, mut alone) = (net(), net());
            world.synchronize_batch_norm(&mut shared);
            if is_sharded {
                world.shard_parameters(&mut shared)?;
            }
            let (mut divided, mut grads) = join(world, &mut shared, 0);
            let (mut whole, mut whole_grads) = (optimizer(0), Grads::new(&alone));
            for sizes in [[2, 3, 4], [1, 0, 5], [0, 1, 2]] {
                let count = sizes.iter().sum();
                let x = randn([count, 9]).reshape([count, 1, 3, 3]);
                let own = rows_of(world, &x, &sizes);
                forward!(if is_sharded { recomputed(&shared, &own) } else { loss(&shared, &own) })
                    .backward(&mut grads);
                grads.reduce()?;
                forward!(loss(&alone, &x)).backward(&mut whole_grads);
                assert_same_shards(world, &grads, &whole_grads, 1e-10);
                divided.step(&mut shared, &mut grads);
                whole.step(&mut alone, &mut whole_grads);
            }
            assert_same_weights(&shared, &alone, 1e-10);
            for (found, expected) in shared.named_buffers().iter().zip(alone.named_buffers()) {
                assert_close(&found.1.get(), &expected.1.get().to_vec(), 1e-10);
            }
        }
        Ok(())
    });
}

#[test]
fn a_large_mean_costs_no_accuracy_and_evaluation_is_local() {
    on_ranks(2, |world| {
        let mut norm = BatchNorm::new(1).eps(0.0).momentum(1.0);
        world.synchronize_batch_norm(&mut norm);
        // The mean is 10⁴ + 4, and the variance 5.
        let x = Tensor::from_vec([[1.0f32, 3.0], [5.0, 7.0]][world.rank()].to_vec(), [2, 1]) + 1e4;
        let y = forward!(norm.forward(&x)).losses()[0].clone();
        let expected = [[-3.0, -1.0], [1.0, 3.0]][world.rank()].map(|x| x / 5f64.sqrt());
        assert_close(&y, &expected, 1e-6);
        assert_close(&norm.running_var.get(), &[20.0 / 3.0], 1e-5);
        drop(forward!(norm.forward(&x.narrow(0, 0, 0))));
        assert_eq!(norm.num_batches_tracked.get().item::<i64>(), 1);
        if world.is_root() {
            assert_close(&norm.forward(&(x.narrow(0, 0, 1) + 3.0)), &[0.0], 1e-6);
        }
        Ok(())
    });
}

#[test]
fn a_norm_in_an_expert_sees_only_that_experts_tokens() {
    on_ranks(2, |world| {
        let [mut shared, alone] = [Some(world), None].map(|world| {
            gradwright::seed(0);
            let mut gate = Linear::new(2, 2).no_bias();
            gate.weight.set(Tensor::from_vec(vec![1.0f32, 0.0, -1.0, 0.0], [2, 2]));
            let norm = BatchNorm::new(2).no_affine();
            let expert = |_| Sequential::new().then(norm.clone()).then(Linear::new(2, 2));
            match world {
                Some(world) => Mixture::across(world, gate, 2, expert).unwrap(),
                None => Mixture::new(gate, 2, expert),
            }
        });
        world.synchronize_batch_norm(&mut shared);
        let x = Tensor::from_vec(vec![1.0f32, 2.0, -1.0, 5.0, 3.0, 0.0, -4.0, 1.0], [4, 2]);
        let own = own_rows(world, &x);
        let (found, expected) = (forward!(shared.forward(&own).0), forward!(alone.forward(&x).0));
        assert_close(&found.losses()[0], &own_rows(world, &expected.losses()[0]).to_vec(), 1e-5);
        Ok(())
    });
}

#[test]
fn ranks_at_different_norms_do_not_pool_their_samples() {
    let message = failure_of(2, |world| {
        let (mut norms, x) = ([BatchNorm::new(2), BatchNorm::new(2)], Tensor::ones([2, 2]));
        world.synchronize_batch_norm(&mut norms);
        drop(forward!(norms[world.rank()].forward(&x)));
        Ok(())
    });
    assert_says(&message, "but rank 1 is at the batch norm `1`");
}

#[test]
fn what_cannot_work_is_refused() {
    let failure = |input: fn(usize) -> Option<Tensor>| {
        failure_of(2, |world| {
            let mut norm = BatchNorm::new(2);
            world.synchronize_batch_norm(&mut norm);
            drop(input(world.rank()).map(|x| forward!(norm.forward(&x))));
            Ok(())
        })
    };
    assert_says(&failure(|rank| Some(Tensor::ones([rank, 2]))), "only one value in each channel");
    assert_says(
        &failure(|rank| (rank == 0).then(|| Tensor::ones([2, 2]))),
        "which every rank must run",
    );
    assert_says(&failure(|_| Some(Tensor::ones([2, 2]).as_samples())), "mixes the samples");
}
