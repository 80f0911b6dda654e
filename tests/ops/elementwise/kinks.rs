//! Values and derivatives at kinks, ties, infinities and NaN. The expected ones are PyTorch's.

use gradwright::prelude::*;

use super::{FLOATS, INF, NAN, assert_values, gradients_of, vector};

macro_rules! expect {
    ($($x:ident = $input:expr),+; $body:expr => $value:expr, $($gradient:expr),+) => {
        for dtype in FLOATS {
            let inputs = [$(Param::new(vector(&$input, dtype))),+];
            let [$($x),+] = &inputs;
            let pass = forward!($body);
            assert_values(&pass.losses()[0], &$value);
            let [$($x),+] = gradients_of(&inputs, pass);
            $(assert_values(&$x, &$gradient);)+
        }
    };
}

const EDGES: [f64; 5] = [NAN, -INF, INF, 0.0, -1.0];

#[test]
fn rectifiers() {
    expect!(x = EDGES; x.relu() => [NAN, 0., INF, 0., 0.], [1., 0., 1., 0., 0.]);
    expect!(x = EDGES; x.abs() => [NAN, INF, INF, 0., 1.], [0., -1., 1., 0., -1.]);
    expect!(x = EDGES; x.leaky_relu(0.5) => [NAN, -INF, INF, 0., -0.5], [0.5, 0.5, 1., 0.5, 0.5]);
}

#[test]
fn clamp_passes_nothing_on_a_bound() {
    expect!(x = EDGES; x.clamp(-1., 1.) => [NAN, -1., 1., 0., -1.], [0., 0., 0., 1., 0.]);
    expect!(x = EDGES; x.clamp(0., None) => [NAN, 0., INF, 0., 0.], [0., 0., 1., 0., 0.]);
    expect!(x = EDGES; x.clamp(2., 1.) => [NAN, 1., 1., 1., 1.], [0.; 5]);
}

#[test]
fn roots_and_logarithms_are_steep_at_zero() {
    expect!(x = [0., 4., -1.]; x.sqrt() => [0., 2., NAN], [INF, 0.25, NAN]);
    expect!(x = [0., 1., -1.]; x.log() => [-INF, 0., NAN], [INF, 1., -1.]);
}

#[test]
fn smooth_activations_saturate() {
    let far = [NAN, -1e4, 1e4, 0.];
    expect!(x = far; x.tanh() => [NAN, -1., 1., 0.], [NAN, 0., 0., 1.]);
    expect!(x = far; x.sigmoid() => [NAN, 0., 1., 0.5], [NAN, 0., 0., 0.25]);
    expect!(x = far; x.silu() => [NAN, 0., 1e4, 0.], [NAN, 0., 1., 0.5]);
    expect!(x = far; x.gelu_tanh() => [NAN, 0., 1e4, 0.], [NAN, 0., 1., 0.5]);
    expect!(x = far[..3]; x.gelu() => [NAN, 0., 1e4], [NAN, 0., 1.]);
    expect!(x = EDGES[..3]; x.softplus(1., 20.) => [NAN, 0., INF], [NAN, 0., 1.]);
    expect!(x = EDGES[..4]; x.exp() => [NAN, 0., INF, 1.], [NAN, 0., INF, 1.]);
}

#[test]
fn a_tie_is_shared() {
    let (left, right) = ([NAN, 1., INF, 2., 2.], [1., NAN, INF, 2., 3.]);
    expect!(a = left, b = right; a.maximum(b) =>
        [NAN, NAN, INF, 2., 3.], [1., 1., 0.5, 0.5, 0.], [1., 1., 0.5, 0.5, 1.]);
    expect!(a = left, b = right; a.minimum(b) =>
        [NAN, NAN, INF, 2., 2.], [1., 1., 0.5, 0.5, 1.], [1., 1., 0.5, 0.5, 0.]);
}

#[test]
fn powers_of_zero() {
    expect!(a = [0., 0., 0., -2., 0.], b = [0., -1., 2., 2., 0.5]; a.pow(b) =>
        [1., INF, 0., 4., 0.], [0., -INF, 0., -4., INF], [0., -INF, 0., NAN, 0.]);
    expect!(x = [0., 3.]; x.pow(0) => [1., 1.], [0., 0.]);
}

#[test]
fn a_masked_infinity_leaks_no_nan() {
    expect!(x = [INF, 0.]; x.masked_fill(&x.gt(1), -INF).exp() => [0., 1.], [0., 1.]);
}
