//! Adagrad, Adafactor, Muon and the rates that need more than a formula. The reference cases check
//! each rule against PyTorch.

use std::collections::BTreeMap;

use gradwright::prelude::*;

use crate::{Pair, assert_close, assert_mentions, panic_of};

type New = fn() -> Box<dyn Optimizer>;

const OPTIMIZERS: [New; 3] = [
    || Box::new(Adagrad::new(0.1).initial_accumulator_value(0.2).lr_decay(0.1)),
    || Box::new(Adafactor::new(0.1).weight_decay(0.1)),
    || Box::new(Muon::new(0.1)),
];

/// Only matrices, unless the optimizer takes anything.
fn model(new: New) -> Vec<Param> {
    gradwright::seed(1);
    let shapes: [&[usize]; 5] = [&[3, 5], &[4, 2], &[0, 2], &[3], &[2, 3, 2]];
    let count = if new().buffer_names() == ["momentum_buffer"] { 3 } else { 5 };
    shapes[..count].iter().map(|shape| Param::new(Tensor::randn(shape))).collect()
}

fn train(net: &mut Vec<Param>, optimizer: &mut dyn Optimizer, steps: usize) {
    let mut grads = Grads::new(net);
    for _ in 0..steps {
        forward!(net.iter().map(|w| w.sin().sum(..)).sum::<Tensor>()).backward(&mut grads);
        optimizer.step(net, &mut grads);
    }
}

fn values(net: &[Param]) -> Vec<f64> {
    net.iter().flat_map(|param| param.to_vec::<f64>()).collect()
}

fn after_steps(new: New, steps: usize) -> Vec<f64> {
    let mut net = model(new);
    train(&mut net, &mut new(), steps);
    values(&net)
}

#[test]
fn each_resumes_from_a_checkpoint_with_the_same_bits() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("checkpoint");
    for new in OPTIMIZERS {
        let (mut net, mut first, mut second) = (model(new), new(), new());
        train(&mut net, &mut first, 2);
        Checkpoint::new(&net).with_section("optimizer", first.named_state()).save(&path).unwrap();
        let (saved, mut net) = (Checkpoint::read(&path).unwrap(), model(new));
        saved.restore(&mut net).unwrap();
        second.load_state(&net, &saved.section("optimizer").unwrap()).unwrap();
        train(&mut net, &mut second, 2);
        assert_eq!(values(&net), after_steps(new, 4));
    }
}

#[test]
fn each_gives_the_same_when_sharded_and_gathers_its_state() {
    for new in OPTIMIZERS {
        let (mut net, mut plain) = (model(new), new());
        train(&mut net, &mut plain, 3);
        let numbers = |state: Vec<(String, Tensor)>| -> BTreeMap<String, Vec<f64>> {
            state.into_iter().map(|(name, value)| (name, value.to_vec())).collect()
        };
        let ranks = Launch::new(2).run(|world| {
            let mut net = model(new);
            let mut sharded = Sharded::new(new(), world, &net);
            train(&mut net, &mut sharded, 2);
            let (state, mut resumed) = (sharded.named_state(), Sharded::new(new(), world, &net));
            resumed.load_state(&net, &state).unwrap();
            train(&mut net, &mut resumed, 1);
            Ok((values(&net), numbers(resumed.named_state())))
        });
        for rank in ranks.unwrap() {
            assert_eq!(rank, (values(&net), numbers(plain.named_state())));
        }
    }
}

#[test]
fn each_steps_on_a_device_without_a_wait() {
    // No other test counts on this device.
    let device = Device::Simulated(42);
    for new in OPTIMIZERS {
        let (mut net, mut optimizer) = (model(new), new());
        train(&mut net, &mut optimizer, 1);
        net.set_device(device);
        let before = device.counts().waits;
        train(&mut net, &mut optimizer, 2);
        assert_eq!(device.counts().waits, before);
        assert_close(&values(&net), &after_steps(new, 3), 1e-5);
    }
}

#[test]
fn each_stays_finite_on_vanishing_and_on_huge_gradients() {
    for new in OPTIMIZERS {
        let (mut net, mut optimizer) = (model(new), new());
        let mut grads = Grads::new(&net);
        for size in [0.0, 1e-30, 1e30, 1e30, 1.0] {
            for (name, param) in net.named_params() {
                grads.set(&name, param.full_like(size));
            }
            optimizer.step(&mut net, &mut grads);
        }
        assert!(values(&net).iter().all(|value| value.abs() < 10.0), "{:?}", values(&net));
    }
}

#[test]
fn adafactor_keeps_rows_and_columns_under_the_names_of_pytorch() {
    let (mut net, mut optimizer) = (Linear::new(5, 3), Adafactor::new(0.01));
    let mut grads = Grads::new(&net);
    forward!(net.forward(&Tensor::ones([1, 5])).sum(..)).backward(&mut grads);
    optimizer.step(&mut net, &mut grads);
    let state = optimizer.named_state();
    let buffers = state.iter().filter(|(_, value)| value.rank() > 0);
    let buffers: Vec<String> =
        buffers.map(|(name, value)| format!("{name} {:?}", value.shape())).collect();
    assert_eq!(buffers, ["bias.variance [3]", "weight.row_var [3, 1]", "weight.col_var [1, 5]"]);
    let error = optimizer.load_state(&Linear::new(4, 3), &state).unwrap_err();
    assert_mentions(error, &["`weight.col_var` has shape [1, 5], not [1, 4]"]);
}

#[test]
fn muon_refuses_a_vector_before_anything_changes() {
    let (mut net, mut muon) = (Linear::new(2, 2), Muon::new(0.1));
    let (mut grads, before) = (Grads::new(&net), net.weight.to_vec::<f32>());
    forward!(net.forward(&Tensor::ones([1, 2])).sum(..)).backward(&mut grads);
    let message = panic_of(|| muon.step(&mut net, &mut grads));
    assert_mentions(message, &["Muon takes only matrices", "`bias` has shape [2]"]);
    assert_eq!((net.weight.to_vec::<f32>(), grads.iter().count()), (before.clone(), 2));
    muon.step(&mut net.weight, &mut grads);
    assert_ne!(net.weight.to_vec::<f32>(), before);
}

#[test]
fn a_closure_that_gives_no_rate_is_refused_before_anything_changes() {
    let schedule = Schedule::from_fn(|step| 0.5 - step as f64);
    let (mut pair, mut sgd) = (Pair::new(1.0, 1.0), Sgd::new(1.0).schedule(schedule));
    pair.step(&mut sgd, Some(1.0), None);
    let mut grads = pair.grads(1.0, 1.0);
    assert_mentions(panic_of(|| sgd.step(&mut pair, &mut grads)), &["at step 1", "not -0.5"]);
    assert_eq!((pair.values(), grads.iter().count()), ([0.5, 1.0], 2));
}

#[test]
fn one_cycle_has_a_rate_at_every_step_of_the_shortest_runs() {
    for (steps, share) in [(1, 0.0), (1, 0.3), (1, 1.0), (2, 0.5), (3, 1.0), (4, 0.0)] {
        let schedule = Schedule::one_cycle(steps, share, 10.0, 10.0);
        assert!((0..steps).all(|step| (0.01..=1.0).contains(&schedule.rate(1.0, step))));
        assert_eq!(schedule.rate(1.0, steps + 5), 0.01);
    }
}

#[test]
fn a_plateau_resumes_at_any_call() {
    let metrics = [f64::NAN, -1.0, -0.5, f64::NAN, -2.0, 0.0, 0.0, 0.0, 0.0, 0.0];
    let new = || (Sgd::new(1.0), Plateau::min().factor(0.5).patience(1).cooldown(1));
    for stop in 0..metrics.len() {
        let ((mut sgd, mut plateau), mut rates) = (new(), Vec::new());
        for (at, metric) in metrics.into_iter().enumerate() {
            if at == stop {
                let saved = (sgd.named_state(), plateau.named_state());
                (sgd, plateau) = new();
                sgd.load_state(&Pair::new(0.0, 0.0), &saved.0).unwrap();
                plateau.load_state(&saved.1).unwrap();
            }
            plateau.step(&mut sgd, metric);
            rates.push(sgd.lr());
        }
        assert_eq!(rates, [1.0, 1.0, 1.0, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25, 0.125]);
    }
    assert_mentions(new().1.load_state(&[]).unwrap_err(), &["`num_bad_epochs` is missing"]);
}
