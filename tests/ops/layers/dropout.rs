//! Dropout's statistics and modes.

use gradwright::gradcheck;
use gradwright::prelude::*;

use super::input;

fn trained(layer: &Dropout, x: &Tensor) -> Vec<f64> {
    forward!(layer.forward(x)).losses()[0].to_vec()
}

#[test]
fn elements_are_dropped_independently_and_the_rest_are_scaled() {
    let (p, count) = (0.25, 20_000);
    let (layer, x) = (Dropout::new(p), Tensor::full([count], 3.0, DType::F64));
    let (first, second) = (trained(&layer, &x), trained(&layer, &x));
    assert!(first.iter().all(|&y| y == 0.0 || (y - 4.0).abs() < 1e-14));

    let assert_share = |hits: usize, chance: f64| {
        let deviation = (chance * (1.0 - chance) / count as f64).sqrt();
        assert!((hits as f64 / count as f64 - chance).abs() < 4.0 * deviation, "{hits}");
    };
    let both = |a: &[f64], b: &[f64]| a.iter().zip(b).filter(|(a, b)| *a + *b == 0.0).count();
    assert_share(both(&first, &first), p);
    assert_share(both(&first, &second), p * p);
    assert_share(both(&first, &first[1..]), p * p);
}

#[test]
fn only_a_training_pass_drops_or_draws() {
    let (mut layer, x) = (Dropout::new(0.5), Tensor::ones([64]));
    gradwright::seed(1);
    let untouched = Tensor::rand([1]).item::<f32>();
    gradwright::seed(1);
    assert_eq!(layer.forward(&x).to_vec::<f64>(), [1.0; 64]);
    assert_eq!(forward!(eval, layer.forward(&x)).losses()[0].to_vec::<f64>(), [1.0; 64]);
    assert_eq!(forward!(no_grad!(layer.forward(&x))).losses()[0].to_vec::<f64>(), [1.0; 64]);
    assert_eq!(trained(&Dropout::new(0.0), &x), [1.0; 64]);
    layer.pin_eval();
    assert_eq!(trained(&layer, &x), [1.0; 64]);
    assert_eq!(Tensor::rand([1]).item::<f32>(), untouched);
    layer.unpin_eval();
    assert!(trained(&layer, &x).contains(&0.0));
}

#[test]
fn pinning_reaches_into_a_sequence() {
    let (mut net, x) = (Sequential::new().then(Dropout::new(1.0)), Tensor::ones([2]));
    assert_eq!(forward!(net.forward(&x)).losses()[0].to_vec::<f64>(), [0.0; 2]);
    net.pin_eval();
    assert_eq!(forward!(net.forward(&x)).losses()[0].to_vec::<f64>(), [1.0; 2]);
}

#[test]
fn a_seed_repeats_the_mask() {
    let [first, second] = [7, 7].map(|seed| {
        gradwright::seed(seed);
        trained(&Dropout::new(0.5), &Tensor::ones([64]))
    });
    assert_eq!(first, second);
}

#[test]
fn the_gradient_uses_the_forward_mask() {
    for p in [0.4, 1.0] {
        let subject = (Dropout::new(p), input([4, 5]));
        gradcheck(&subject, |(layer, x)| forward!(layer.forward(&x.tanh()))).unwrap();
    }
}

#[test]
#[should_panic(expected = "Dropout: the probability NaN is outside 0..=1")]
fn a_probability_must_be_one() {
    Dropout::new(f64::NAN);
}
