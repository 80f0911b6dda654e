//! The vectorised maths against the standard library and arithmetic.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2};
use std::hint::black_box;

use gradwright::prelude::*;

use super::{gradients_of, vector};

/// An even grid over `-limit..=limit`, and ever smaller values of both signs.
fn grid(limit: f32) -> Vec<f32> {
    let even = (-4000..=4000).map(|i| i as f32 / 4000.0 * limit);
    even.chain((0..200).map(|i| (-0.7f32).powi(i))).collect()
}

/// By Simpson's rule, to about 1e-13.
fn erf(x: f64) -> f64 {
    let (steps, x) = (2000, x.clamp(-6.0, 6.0));
    let weight = |i| if i % steps == 0 { 1.0 } else { f64::from(2 + 2 * (i % 2)) };
    let step = x / f64::from(steps);
    let sum: f64 = (0..=steps).map(|i| weight(i) * (-(f64::from(i) * step).powi(2)).exp()).sum();
    FRAC_2_SQRT_PI * sum * step / 3.0
}

fn values_of(op: fn(&Tensor) -> Tensor, xs: &[f32]) -> Vec<f32> {
    op(&Tensor::from_vec(xs.to_vec(), [xs.len()])).to_vec()
}

#[track_caller]
fn assert_relative(
    name: &str,
    xs: &[f32],
    op: fn(&Tensor) -> Tensor,
    exact: fn(f64) -> f64,
    limit: f64,
) {
    for (&x, got) in xs.iter().zip(values_of(op, xs)) {
        let (got, exact) = (f64::from(got), exact(x.into()));
        assert!((got - exact).abs() <= limit * exact.abs(), "{name}({x}) is {exact}, not {got}");
    }
}

#[test]
fn the_scalar_functions_keep_their_stated_precision() {
    assert_relative("exp", &grid(86.9), Tensor::exp, f64::exp, 4e-7);
    assert_relative("exp", &[88.0, 88.72], Tensor::exp, f64::exp, 4e-7);
    assert_relative("tanh", &grid(12.0), Tensor::tanh, f64::tanh, 1e-6);
    let sparse: Vec<f32> = grid(5.0).into_iter().step_by(7).collect();
    assert_relative("erf", &sparse, Tensor::erf, erf, 1e-6);
    assert_eq!(values_of(Tensor::exp, &[-87.1, 88.73]), [0.0, f32::INFINITY]);
    assert!(
        [Tensor::exp, Tensor::tanh, Tensor::erf]
            .iter()
            .all(|&op| values_of(op, &[f32::NAN])[0].is_nan())
    );
}

/// Floats of every size and sign, denormal ones too.
fn all_sizes() -> Vec<f32> {
    (1..u32::MAX).step_by(40_009).map(f32::from_bits).filter(|x| x.is_finite()).collect()
}

#[test]
fn sines_and_logarithms_keep_their_precision_at_every_size() {
    let near_zeros = (1..2000).map(|i| (f64::from(i) * PI / 2.0) as f32);
    let xs: Vec<f32> = all_sizes().into_iter().chain(grid(7.0)).chain(near_zeros).collect();
    assert_relative("sin", &xs, Tensor::sin, f64::sin, 3e-7);
    assert_relative("cos", &xs, Tensor::cos, f64::cos, 3e-7);
    let above = |least: f32| -> Vec<f32> { xs.iter().copied().filter(|&x| x > least).collect() };
    assert_relative("log", &above(0.0), Tensor::log, f64::ln, 2e-7);
    assert_relative("log1p", &above(-1.0), Tensor::log1p, f64::ln_1p, 3e-7);
}

#[test]
fn special_values_and_powers_are_the_standard_librarys() {
    let sizes =
        [0.0, 1e-40, 0.5, 1.0, 2.0, 3.0, 4.5, 10.0, 16_777_215.0, 3e38, f32::INFINITY, f32::NAN];
    let special: Vec<f32> = sizes.into_iter().flat_map(|x| [x, -x]).collect();
    let is_alike = |got: f32, exact: f32, steps: u32| {
        (got.is_nan() && exact.is_nan()) || got.to_bits().abs_diff(exact.to_bits()) <= steps
    };
    type Case = (fn(&Tensor) -> Tensor, fn(f32) -> f32);
    let cases: [Case; 4] = [
        (Tensor::sin, f32::sin),
        (Tensor::cos, f32::cos),
        (Tensor::log, f32::ln),
        (Tensor::log1p, f32::ln_1p),
    ];
    for (op, exact) in cases {
        for (&x, got) in special.iter().zip(values_of(op, &special)) {
            assert!(
                is_alike(got, exact(x), if exact(x).is_normal() { 4 } else { 0 }),
                "{x} gave {got}"
            );
        }
    }
    let bases: Vec<f32> =
        special.iter().copied().chain(all_sizes().into_iter().step_by(50)).collect();
    let exponents = [&special[..], &[0.37, -1.3, 5.0, 77.7]].concat();
    let column = Tensor::from_vec(bases.clone(), [bases.len(), 1]);
    let powers = column.pow(Tensor::from_vec(exponents.clone(), [exponents.len()])).to_vec::<f32>();
    for (at, got) in powers.into_iter().enumerate() {
        let (a, b) = (bases[at / exponents.len()], exponents[at % exponents.len()]);
        let exact = f64::from(a).powf(b.into());
        let steps = u32::from(f64::from(exact as f32) != exact && (exact as f32).is_finite());
        assert!(is_alike(got, exact as f32, steps), "{a} to the {b} is {exact}, not {got}");
    }
}

#[test]
fn activations_match_their_definitions() {
    type Case = (fn(&Tensor) -> Tensor, fn(f64) -> f64);
    let cases: [Case; 9] = [
        (Tensor::sin, f64::sin),
        (Tensor::cos, f64::cos),
        (|x| (x.abs() + 0.5).log(), |x| (x.abs() + 0.5).ln()),
        (Tensor::tanh, f64::tanh),
        (Tensor::sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
        (Tensor::silu, |x| x / (1.0 + (-x).exp())),
        (Tensor::gelu, |x| x / 2.0 * (1.0 + erf(x / SQRT_2))),
        (Tensor::gelu_tanh, |x| {
            x / 2.0 * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
        }),
        (|x| x.softplus(2.0, 7.0), |x| if x > 3.5 { x } else { (2.0 * x).exp().ln_1p() / 2.0 }),
    ];
    let xs: Vec<f64> = (-288..=288).map(|i| f64::from(i) / 32.0).collect();
    for (case, (op, exact)) in cases.into_iter().enumerate() {
        for (dtype, limit) in [(DType::F32, 1e-6), (DType::F64, 1e-12)] {
            for (&x, got) in xs.iter().zip(op(&vector(&xs, dtype)).to_vec::<f64>()) {
                let exact = exact(x);
                let close = (got - exact).abs() <= limit * (1.0 + exact.abs());
                assert!(close, "case {case} in {dtype} at {x} is {exact}, not {got}");
            }
        }
    }
}

#[test]
fn f32_derivatives_follow_the_f64_ones() {
    let xs: Vec<f64> = (-288..=288).map(|i| f64::from(i) / 32.0).collect();
    let [single, double] = super::FLOATS.map(|dtype| {
        let inputs = [(); 6].map(|()| Param::new(vector(&xs, dtype)));
        let [a, b, c, d, e, f] = &inputs;
        let pass = forward!(
            a.gelu() + b.gelu_tanh() + c.silu() + d.tanh() + e.sigmoid() + f.softplus(1.0, 20.0)
        );
        gradients_of(&inputs, pass).map(|grad| grad.to_vec::<f64>()).concat()
    });
    assert!(single.iter().zip(double).all(|(single, double)| (single - double).abs() < 5e-6));
}

#[test]
fn a_product_is_flushed_but_not_the_callers_own() {
    gradwright::set_threads(2);
    let smallest = Tensor::full([1 << 18], f32::MIN_POSITIVE.into(), DType::F32);
    assert!((smallest * 0.5).to_vec::<f32>().iter().all(|value| value.to_bits() == 0));
    let denormal = black_box(f32::MIN_POSITIVE) * black_box(0.5);
    assert_ne!(denormal.to_bits(), 0);
    let copied = Tensor::from_vec(vec![denormal; 4], [2, 2]).transpose(0, 1);
    assert_eq!(copied.to_vec::<f64>(), [f64::from(denormal); 4]);
}
