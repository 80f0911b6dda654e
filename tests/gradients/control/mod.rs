//! Order, hooks, missing gradients, routing, accumulation and recomputation.

mod accumulation;
mod hooks;
mod memory;
mod non_finite;
mod order;
mod refusals;
mod report;
mod routing;

use gradwright::prelude::*;

fn vector(values: &[f64]) -> Tensor {
    Tensor::from_vec(values.to_vec(), [values.len()])
}

/// One `f64` weight.
fn weight(value: f64) -> Param {
    Param::new(Tensor::scalar(value))
}

/// The mean of `(w·x)²`. At `w = 1`, the gradient of one sample is `2x²`.
#[graph]
fn square(w: &Tensor, x: &Tensor) -> Tensor {
    let y = w * x;
    (&y * &y).mean(..)
}

/// `y = a·x`, then `b·y`.
#[derive(Module, Clone)]
struct Chain {
    a: Param,
    b: Param,
}

impl Chain {
    fn new() -> Self {
        Self { a: weight(2.0), b: weight(3.0) }
    }
}

#[graph]
impl Chain {
    /// The gradients are `x·b` for `a`, `x·a` for `b`, and `b` at the tap.
    fn loss(&self, x: f64) -> Tensor {
        (&self.a * x).tap("middle") * &self.b
    }

    /// The gradients for `(a, b)` are `(b, a)` and `(10, 100)`.
    fn losses(&self) -> [Tensor; 2] {
        [self.loss(1.0), &self.a * 10.0 + &self.b * 100.0]
    }
}

/// The one-element gradients with these names.
fn values<const N: usize>(grads: &Grads, names: [&str; N]) -> [Option<f64>; N] {
    names.map(|name| grads.get(name).map(Tensor::item))
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() <= 1e-12 * expected.abs().max(1.0), "{found} != {expected}");
}

/// The line of `source` that holds `text`, other than the call that asks.
fn line_of(source: &str, text: &str) -> u32 {
    let position = source.lines().position(|line| line.contains(text));
    position.expect("the text is in the file") as u32 + 1
}
