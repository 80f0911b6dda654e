//! Reductions, views, indexing, norms and losses.

mod conventions;
mod everyday;
mod gradients;
mod kernels;
mod misuse;
mod per_sample;

use gradwright::prelude::*;

/// How many layouts `laid_out` knows.
const LAYOUTS: usize = 4;

/// The same values: row-major, column-major, channels-last, or with gaps and an offset.
#[graph]
fn laid_out(x: &Tensor, layout: usize) -> Tensor {
    let order = axis_order(x.rank(), layout);
    let moved = x.permute(&order);
    let mut packed =
        moved.flatten(0).pad(0, 1, 0, 0.0).narrow(0, 1, x.numel()).reshape(moved.shape());
    if layout == 3 {
        packed = stack(&[&packed, &packed], -1).select(-1, 1);
    }
    packed.permute(inverse(&order))
}

fn axis_order(rank: usize, layout: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..rank).collect();
    match layout {
        1 => order.reverse(),
        2 if rank > 1 => order[1..].rotate_left(1),
        _ => {}
    }
    order
}

fn inverse(order: &[usize]) -> Vec<usize> {
    (0..order.len()).map(|axis| order.iter().position(|&from| from == axis).unwrap()).collect()
}

fn randn(shape: &[usize]) -> Tensor {
    Tensor::randn(shape).to_dtype(DType::F64)
}

fn ints(values: &[i64], shape: &[usize]) -> Tensor {
    Tensor::from_vec(values.to_vec(), shape)
}

/// `model` in `f64` with random parameters, because weights of 1 and biases of 0 hide mistakes.
fn shaken<M: Module>(mut model: M) -> M {
    model.set_dtype(DType::F64);
    for (_, param) in model.named_params_mut() {
        let values = randn(param.shape());
        param.set(values);
    }
    model
}

/// Within `tolerance·(1 + |expected|)`. A NaN or an infinity must be matched exactly.
#[track_caller]
fn assert_close(got: &Tensor, expected: &[f64], tolerance: f64) {
    let got = got.to_vec::<f64>();
    assert_eq!(got.len(), expected.len());
    for (at, (&got, &expected)) in got.iter().zip(expected).enumerate() {
        let agrees = if expected.is_finite() {
            (got - expected).abs() <= tolerance * (1.0 + expected.abs())
        } else {
            got == expected || (got.is_nan() && expected.is_nan())
        };
        assert!(agrees, "element {at} is {got}, not {expected}");
    }
}
