//! The initialisers' ranges and variances.

use gradwright::nn::init::{self, Fan};
use gradwright::prelude::*;

use super::assert_close;

/// Checks the mean and the variance, and that no value is further than `reach` from the mean.
#[track_caller]
fn assert_spread(x: &Tensor, mean: f64, variance: f64, reach: f64) {
    let offsets: Vec<f64> = x.to_vec::<f64>().iter().map(|value| value - mean).collect();
    let count = offsets.len() as f64;
    let drift = offsets.iter().sum::<f64>() / count;
    let square = offsets.iter().map(|offset| offset * offset).sum::<f64>() / count;
    assert!(drift.abs() < 4.0 * (variance / count).sqrt(), "the mean is off by {drift}");
    assert!((square / variance - 1.0).abs() < 4.0 * (2.0 / count).sqrt(), "variance {square}");
    assert!(offsets.iter().all(|offset| offset.abs() <= reach * (1.0 + 1e-6)));
}

#[test]
fn each_initialiser_has_its_variance() {
    let (shape, fan_in, fan_out) = ([64, 16, 3, 3], 16.0 * 9.0, 64.0 * 9.0);
    let uniform = |x, variance: f64| assert_spread(&x, 0.0, variance, (3.0 * variance).sqrt());
    let normal = |x, variance| assert_spread(&x, 0.0, variance, f64::INFINITY);
    assert_spread(&init::uniform(shape, 1.0, 4.0), 2.5, 0.75, 1.5);
    assert_spread(&init::normal(shape, -2.0, 3.0), -2.0, 9.0, f64::INFINITY);
    // A standard normal cut at ±2 has the variance 1 − 4·φ(2)/erf(√2).
    assert_spread(&init::truncated_normal(shape, 0.5), 0.0, 0.25 * 0.7737, 1.0);
    uniform(init::xavier_uniform(shape, 2.0), 8.0 / (fan_in + fan_out));
    normal(init::xavier_normal(shape, init::TANH_GAIN), 50.0 / 9.0 / (fan_in + fan_out));
    uniform(init::kaiming_uniform(shape, Fan::In, init::leaky_relu_gain(0.5)), 1.6 / fan_in);
    normal(init::kaiming_normal(shape, Fan::Out, init::RELU_GAIN), 2.0 / fan_out);
}

#[test]
fn layers_start_as_in_pytorch() {
    let within = |x: &Tensor, bound: f64| assert_spread(x, 0.0, bound * bound / 3.0, bound);
    within(&Linear::new(100, 64).weight, 0.1);
    within(&LstmCell::new(100, 25).weight_ih, 0.2);
    within(&GruCell::new(100, 25).weight_hh, 0.2);
    let attention = MultiheadAttention::new(24, 2);
    within(&attention.in_proj_weight, 0.25);
    assert_eq!(attention.param("in_proj_bias").to_vec::<f64>(), [0.0; 72]);
    assert_eq!(attention.param("out_proj.bias").to_vec::<f64>(), [0.0; 24]);
}

#[test]
fn orthogonal_rows_or_columns() {
    let scaled_identity = Tensor::arange(4).one_hot(4).to_dtype(DType::F32) * 4.0;
    let wide = init::orthogonal([4, 3, 3], 2.0).flatten(1);
    assert_close(&wide.matmul(&wide.transpose(0, 1)), &scaled_identity, 1e-5);
    let tall = init::orthogonal([7, 4], 2.0);
    assert_close(&tall.transpose(0, 1).matmul(&tall), &scaled_identity, 1e-5);
    assert_eq!(init::orthogonal([0, 3], 1.0).shape(), [0, 3]);
}

#[test]
#[should_panic(expected = "xavier_uniform: a weight needs at least 2 axes, but the shape is [5]")]
fn a_bias_has_no_fans() {
    init::xavier_uniform([5], 1.0);
}
