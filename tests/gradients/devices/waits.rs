//! How often a step waits for the device. Each test has a device of its own.

use gradwright::Counts;
use gradwright::prelude::*;
use gradwright_examples::train::Network;
use gradwright_models::{Bert, BertConfig, ResNet, ResNetConfig};

#[path = "../../../examples/gpt.rs"]
#[allow(dead_code, unreachable_pub)]
mod gpt;

/// The work of the second of two steps, since the first makes the optimizer's state.
fn counted(device: Device, mut step: impl FnMut()) -> Counts {
    step();
    let before = device.counts();
    step();
    device.counts() - before
}

#[track_caller]
fn assert_waits(used: Counts, waits: u64) {
    assert!(used.launches > 0);
    assert_eq!(used.waits, waits, "{used:?}");
}

fn on<M: Module>(device: Device, mut model: M) -> (M, Grads) {
    model.set_device(device);
    let grads = Grads::new(&model);
    (model, grads)
}

#[test]
fn a_step_of_the_cnn_never_waits() {
    let device = Device::Simulated(20);
    let ((mut net, mut grads), mut adam) =
        (on(device, Network::for_images([8, 8], &[10])), Adam::new(1e-3));
    let used = counted(device, || {
        for rows in [3, 2] {
            let (images, labels) =
                (Tensor::randn([rows, 1, 8, 8]).to(device), [Tensor::randint(10, [rows])]);
            grads.batch(rows);
            forward!(net.losses(&images, &labels)).backward(&mut grads);
        }
        adam.step(&mut net, &mut grads);
    });
    assert_waits(used, 0);
}

#[test]
fn a_step_of_resnet18_never_waits_even_with_its_labels_on_the_device() {
    let device = Device::Simulated(21);
    let ((mut net, mut grads), mut sgd) =
        (on(device, ResNet::new(&ResNetConfig::RESNET18, 10)), Sgd::new(1e-3).momentum(0.9));
    let used = counted(device, || {
        let (images, labels) =
            with_device(device, || (Tensor::randn([2, 3, 32, 32]), Tensor::randint(10, [2])));
        forward!(cross_entropy(&net.forward(&images), &labels)).backward(&mut grads);
        sgd.step(&mut net, &mut grads);
    });
    assert_waits(used, 0);
}

#[test]
fn a_step_of_bert_with_lamb_never_waits() {
    let device = Device::Simulated(22);
    let config = BertConfig {
        vocab: 20,
        positions: 8,
        dim: 16,
        heads: 2,
        hidden: 32,
        layers: 2,
        dropout: 0.1,
        ..BertConfig::MINILM
    };
    let ((mut net, mut grads), mut lamb) =
        (on(device, (Bert::new(&config), Linear::new(16, 2))), Lamb::new(1e-3));
    let used = counted(device, || {
        let (tokens, labels) = (Tensor::randint(20, [3, 8]), Tensor::randint(2, [3]));
        let (mask, (bert, head)) = (tokens.ne(0).to(device), &net);
        forward!({
            let states = bert.layers[0]
                .forward_recomputed(&bert.forward(&tokens, None, Some(&mask)), Some(&mask));
            cross_entropy(
                &head.forward(&(bert.first_token(&states) + Bert::mean_state(&states, &mask))),
                &labels,
            )
        })
        .backward(&mut grads);
        lamb.step(&mut net, &mut grads);
    });
    assert_waits(used, 0);
}

#[test]
fn a_step_of_gpt_waits_only_for_the_two_numbers_that_it_reads() {
    let device = Device::Simulated(23);
    let ((mut net, mut grads), mut adam) = (on(device, gpt::Gpt::new(20)), AdamW::new(1e-3));
    for reads in [false, true] {
        let used = counted(device, || {
            let (ids, next) = (Tensor::randint(20, [2, 8]), Tensor::randint(20, [2, 8]));
            let outcome = forward!(cross_entropy(&net.forward(&ids).transpose(1, 2), &next))
                .backward(&mut grads);
            if reads {
                assert!(outcome.loss() > 0.0 && clip_grad_norm(&mut grads, 1.0) > 0.0);
            }
            adam.step(&mut net, &mut grads);
        });
        assert_waits(used, if reads { 2 } else { 0 });
    }
}

#[test]
fn pcgrad_adds_one_wait_for_any_number_of_losses() {
    let device = Device::Simulated(24);
    for losses in [2, 6] {
        let ((mut net, mut grads), mut sgd) =
            (on(device, Network::for_images([8, 8], &vec![3; losses])), Sgd::new(0.1));
        let (mut jacobian, mut pcgrad) = (Jacobian::new(&net, losses), PcGrad::default());
        let used = counted(device, || {
            let (images, labels) = with_device(device, || {
                (Tensor::randn([4, 1, 8, 8]), Tensor::randint(3, [losses, 4]).unbind(0))
            });
            forward!(net.losses(&images, &labels)).backward(&mut jacobian);
            jacobian.aggregate(&mut pcgrad, &mut grads).unwrap();
            sgd.step(&mut net, &mut grads);
        });
        assert_waits(used, 1);
    }
}

#[test]
fn clipping_each_sample_adds_one_wait_for_any_number_of_them() {
    let device = Device::Simulated(25);
    let each = CrossEntropy::new().reduction(Reduction::None);
    let models = (Network::for_images([8, 8], &[20]), gpt::Gpt::new(20));
    let ((mut nets, mut grads), mut sgd) = (on(device, models), Sgd::new(0.1));
    for samples in [2, 7] {
        let used = counted(device, || {
            let (images, ids) = (
                Tensor::randn([samples, 1, 8, 8]).to(device).as_samples(),
                Tensor::randint(20, [samples, 4]).as_samples(),
            );
            let labels = Tensor::randint(20, [samples]).as_samples();
            forward!(
                each.loss(&(&nets.0.forward(&images)[0] + nets.1.forward(&ids).mean(1)), &labels)
            )
            .backward(&mut grads.clipped(1.0));
            grads.divide(samples);
            sgd.step(&mut nets, &mut grads);
        });
        assert_waits(used, 1);
    }
}

#[test]
fn labels_on_the_device_cost_a_wait_only_if_their_count_is_weighed() {
    let device = Device::Simulated(26);
    let (net, grads) = on(device, Linear::new(3, 4));
    let (x, labels) =
        with_device(device, || (Tensor::randn([3, 3]), Tensor::from_vec(vec![0i64, -100, 2], [3])));
    for (mut grads, waits) in [(grads.clone(), 0), (grads.averaging(), 1)] {
        assert_waits(
            counted(device, || {
                drop(forward!(cross_entropy(&net.forward(&x), &labels)).backward(&mut grads))
            }),
            waits,
        );
    }
}

#[test]
fn a_jacobian_keeps_its_factors() {
    super::factors::check_jacobians(Device::Simulated(27));
}

#[test]
fn no_launch_is_for_one_sample() {
    super::factors::check_samples(Device::Simulated(28));
}

#[test]
fn a_step_after_a_wait_takes_no_more_launches() {
    let device = Device::Simulated(29);
    let ((mut net, mut grads), mut sgd) = (on(device, Linear::new(3, 4)), Sgd::new(0.1));
    let x = Tensor::ones([2, 3]).to(device);
    let [unread, read] = [false, true].map(|reads| {
        let mut used = Counts::default();
        for _ in 0..2 {
            let before = device.counts();
            let outcome = forward!(net.forward(&x).sum(..)).backward(&mut grads);
            sgd.step(&mut net, &mut grads);
            used = device.counts() - before;
            assert!(!reads || outcome.loss().is_finite());
        }
        used.launches
    });
    assert_eq!(read, unread);
}
