//! Per-sample gradients, their norms and their clipped sum equal batches of one, for every layer.

use gradwright::prelude::*;
use proptest::prelude::*;

use crate::multiloss::{assert_near, assert_same, zoo};

#[graph]
fn sample_losses(model: &DynLayer, x: &Tensor) -> Tensor {
    model.forward(x).sin().flatten(1).sum(1)
}

fn norm(grads: &Grads) -> f64 {
    grads.iter().flat_map(|(_, grad)| grad.to_vec::<f64>()).map(|x| x * x).sum::<f64>().sqrt()
}

fn assert_equal_to_batches_of_one(case: &zoo::Case, batch: usize) {
    let (model, x) = (&case.model, case.input(batch));
    let alone = |sample| {
        let (one, mut grads) = (x.narrow(0, sample, 1), Grads::new(model));
        forward!(sample_losses(model, &one).sum(..)).backward(&mut grads);
        grads
    };
    let expected: Vec<Grads> = (0..batch).map(alone).collect();
    let norms: Vec<f64> = expected.iter().map(norm).collect();
    // At the mean norm, some samples are clipped and some are not.
    let max_norm = norms.iter().sum::<f64>() / batch as f64 + 1e-9;

    let samples = x.as_samples();
    let pass = forward!(sample_losses(model, &samples));
    let (mut each, mut only_norms) = (PerSample::new(model), SampleNorms::new(model));
    let mut sum = Grads::new(model);
    let mut clipped = sum.clipped(max_norm);
    pass.clone().backward(&mut each);
    pass.clone().backward(&mut only_norms);
    pass.backward(&mut clipped);
    for got in [each.norms(), only_norms.norms(), clipped.norms()] {
        let what = format!("{}, norms", case.name);
        assert_same(Some(&got), &Tensor::from_vec(norms.clone(), [batch]), &what);
    }
    for (name, param) in model.named_params() {
        let what = format!("{}, `{name}`", case.name);
        let rows: Vec<Tensor> = expected.iter().map(|g| g.get(&name).unwrap().detach()).collect();
        assert_same(each.get(&name), &stack(&rows, 0), &what);
        let scaled = rows.iter().zip(&norms).map(|(g, n)| g * (max_norm / (n + 1e-6)).min(1.0));
        let total = scaled.fold(Tensor::full(param.shape(), 0.0, DType::F64), |sum, g| sum + g);
        assert_same(sum.get(&name), &total, &format!("{what}, clipped"));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2, failure_persistence: None, ..Default::default() })]

    #[test]
    fn per_sample_gradients_equal_batches_of_one(seed: u64) {
        gradwright::seed(seed);
        for case in zoo::independent() {
            // Sizes 3 and 4 are also those of other axes, which invites mixing them up.
            (1..=4).for_each(|batch| assert_equal_to_batches_of_one(&case, batch));
        }
    }
}

#[test]
fn an_empty_batch_adds_nothing() {
    for case in zoo::independent() {
        let (model, samples) = (&case.model, case.input(0).as_samples());
        let mut sum = Grads::new(model);
        forward!(sample_losses(model, &samples)).backward(&mut sum.clipped(1.0));
        assert_eq!(norm(&sum), 0.0, "{}", case.name);
    }
}

#[test]
fn with_dropout_each_sample_has_the_gradient_of_its_own_loss() {
    let case = zoo::in_training().remove(0);
    let (model, samples) = (&case.model, case.input(3).as_samples());
    let pass = forward!(sample_losses(model, &samples));
    let (mut each, mut rows) = (PerSample::new(model), Jacobian::new(model, 3));
    pass.clone().backward(&mut each);
    pass.each_element().backward(&mut rows);
    for sample in 0..3 {
        for (name, expected) in rows.row(sample).iter() {
            assert_same(Some(&each.get(name).unwrap().select(0, sample)), expected, name);
        }
    }
}

#[test]
fn tied_uses_are_added_before_any_norm_is_taken() {
    let w = (Param::new(Tensor::scalar(3.0)),);
    let x = Tensor::from_vec(vec![1.0, 2.0], [2]).as_samples();
    let pass = forward!(&w.0 * (&w.0 * &x));
    let (mut each, mut mean) = (PerSample::new(&w), Grads::new(&w));
    pass.clone().backward(&mut each);
    assert_eq!(each.get("0").unwrap().to_vec::<f64>(), [6.0, 12.0]);

    let mut clipped = mean.clipped(100.0);
    pass.backward(&mut clipped);
    assert_near(&clipped.norms().to_vec(), &[6.0, 12.0], 1e-12);
    mean.divide(2);
    assert_eq!(mean.get("0").unwrap().item::<f64>(), 9.0);
}

#[test]
fn a_tap_on_a_spread_value_sees_each_samples_whole_gradient() {
    let (p, x) = (Param::new(Tensor::ones([2])), Tensor::ones([3, 2]).as_samples());
    let pass = forward!({
        let v = p.expand([3, 2]).tap("v");
        (&x * &v).sum(1) + v.sum(..)
    });
    let mut hooks = Hooks::new().on(At::tap("v"), gradwright::hooks::clamp(-1.0, 1.0));
    let mut norms = SampleNorms::new(&p);
    pass.backward(&mut norms.with_hooks(&mut hooks));
    // A sample's own row has 2 and the two others 1, and each is clamped to 1.
    assert!((norms.norms() - 18f64.sqrt()).abs().amax(..).item::<f64>() < 1e-5);
}
