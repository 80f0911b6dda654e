//! Matrix products, convolution, pooling and attention.

mod attention;
mod conv;
mod decoding;
mod matmul;
mod misuse;
mod pool;
mod sparse;

use gradwright::prelude::*;
use proptest::prelude::*;

/// Values in `-1..1` that `f32` holds exactly, under strides chosen by `layout`: the axes lie in
/// any order in memory, and one of them may have gaps.
pub(crate) fn scattered(shape: &[usize], dtype: DType, layout: u64) -> Tensor {
    let (rank, mut choice) = (shape.len(), layout as usize);
    let mut order: Vec<usize> = (0..rank).collect();
    let mut pick = |options: usize| {
        let picked = choice % options;
        choice /= options;
        picked
    };
    match pick(3) {
        0 => {}
        1 if rank > 2 => order[1..].rotate_left(1),
        _ => (1..rank).for_each(|axis| order.swap(axis, pick(axis + 1))),
    }
    let gapped = pick(3 * rank + 1);
    let stored: Vec<usize> =
        order.iter().map(|&a| shape[a] + 3 * usize::from(a == gapped)).collect();
    let inverse: Vec<usize> = (0..rank).flat_map(|a| order.iter().position(|&b| a == b)).collect();
    gradwright::seed(layout);
    let values = with_device(Device::Cpu, || Tensor::rand(stored) * 2.0 - 1.0);
    let x = values.to(Tensor::zeros([]).device()).to_dtype(dtype).permute(inverse);
    if gapped < rank { x.narrow(gapped, 1, shape[gapped]) } else { x }
}

fn random_param(shape: &[usize]) -> Param {
    Param::new(Tensor::randn(shape))
}

pub(crate) fn dtypes() -> impl Strategy<Value = DType> {
    prop_oneof![Just(DType::F32), Just(DType::F64)]
}

pub(crate) fn cases(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, failure_persistence: None, ..ProptestConfig::default() }
}

/// Compares with the result of plain loops in `f64`, relative to the largest expected value.
#[track_caller]
fn assert_close(what: &str, got: &Tensor, expected: &[f64]) {
    let precision = if got.dtype() == DType::F32 { 1e-5 } else { 1e-13 };
    let tolerance = precision * expected.iter().fold(1.0, |most, value| value.abs().max(most));
    assert_eq!(got.numel(), expected.len(), "{what}");
    for (at, (got, expected)) in got.to_vec::<f64>().into_iter().zip(expected).enumerate() {
        assert!((got - expected).abs() <= tolerance, "{what}[{at}] is {got}, not {expected}");
    }
}

/// Every position in a shape, in row-major order.
fn positions<const N: usize>(shape: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    (0..shape.iter().product()).map(move |mut at: usize| {
        let mut position = [0; N];
        for axis in (0..N).rev() {
            (position[axis], at) = (at % shape[axis], at / shape[axis]);
        }
        position
    })
}
