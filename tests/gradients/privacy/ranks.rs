//! DP-SGD on several ranks.

use std::error::Error;

use gradwright::prelude::*;

use super::dp_sgd::{Model, assert_normal, dp_sgd};

#[test]
fn ranks_share_one_batch_and_one_draw_of_noise() {
    let ranks = Launch::new(3).run(|world| {
        let (mut model, mut dp) = (Model::new(), dp_sgd(2, 2, 200.0, 0.01));
        let mut grads = Grads::new(&model).across(world, &mut model)?.summed();
        let mut noisy = Vec::new();
        // There are more ranks than samples, so one rank runs no pass.
        for _ in 0..2 {
            for sample in dp.next_batch_across(world) {
                model.pass(&[[1.0, 0.5][sample]]).backward(&mut grads.clipped(dp.max_norm()));
            }
            dp.privatize_across(&model, &mut grads)?;
            assert_normal(&grads, "used", 1.5 / 2.0, 2.0 / 2.0);
            assert_normal(&grads, "unused", 0.0, 2.0 / 2.0);
            noisy.push(grads.get("used").unwrap().to_vec::<f32>());
            Sgd::new(0.1).step(&mut model, &mut grads);
        }
        assert_eq!(dp.accountant().steps(), 2);
        Ok(noisy)
    });
    let ranks = ranks.unwrap();
    assert!(ranks.iter().all(|noisy| *noisy == ranks[0]));
    assert!(ranks[0][0] != ranks[0][1]);
}

#[track_caller]
fn assert_refused(expected: &str, rank: fn(&World) -> Result<(), Box<dyn Error>>) {
    let message = Launch::new(2).run(rank).unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn noise_before_the_reduction_is_refused() {
    assert_refused("so call `privatize_across`", |world| {
        let (mut model, mut dp) = (Model::new(), dp_sgd(2, 2, 1.0, 1.0));
        let mut grads = Grads::new(&model).across(world, &mut model)?.summed();
        dp.next_batch();
        model.pass(&[1.0]).backward(&mut grads.clipped(1.0));
        dp.privatize(&model, &mut grads);
        Ok(())
    });
}

#[test]
fn a_mean_over_ranks_is_refused() {
    assert_refused("needs the whole sum on every rank", |world| {
        let (mut model, mut dp) = (Model::new(), dp_sgd(2, 2, 1.0, 1.0));
        let mut grads = Grads::new(&model).across(world, &mut model)?;
        dp.next_batch_across(world);
        Ok(dp.privatize_across(&model, &mut grads)?)
    });
}

#[test]
fn ranks_that_each_draw_from_all_the_data_are_refused() {
    assert_refused("the batch was drawn from samples 0..2", |world| {
        let (mut model, mut dp) = (Model::new(), dp_sgd(2, 2, 1.0, 1.0));
        let mut grads = Grads::new(&model).across(world, &mut model)?.summed();
        dp.next_batch();
        Ok(dp.privatize_across(&model, &mut grads)?)
    });
}

#[test]
fn ranks_with_different_settings_are_refused() {
    assert_refused("on rank 1, but [2.0, 2.0, 1.0, 0.0] on rank 0", |world| {
        let (mut model, mut dp) = (Model::new(), dp_sgd(2, 2, 1.0, world.rank() as f64));
        let mut grads = Grads::new(&model).across(world, &mut model)?.summed();
        dp.next_batch_across(world);
        Ok(dp.privatize_across(&model, &mut grads)?)
    });
}
