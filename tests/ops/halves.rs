//! Every op on bf16 and f16, against the same op in `f32` on the same values.

use std::panic::{AssertUnwindSafe, catch_unwind};

use gradwright::DType::{BF16, F16, F32, F64};
use gradwright::Pass;
use gradwright::prelude::*;

use crate::every_op::for_each_case;

const DEVICES: [Device; 2] = [Device::Cpu, Device::Simulated(0)];
/// No case rounds more often than this on the way to a result or a gradient.
const ROUNDINGS: f64 = 4.0;

/// The largest relative error of one rounding.
fn roundoff(dtype: DType) -> f64 {
    0.5f64.powi(match dtype {
        BF16 => 8,
        F16 => 11,
        _ => 24,
    })
}

/// The nearest values that both halves hold, in `f32`.
fn coarse(x: &Tensor) -> Tensor {
    x.detach().to_dtype(BF16).to_dtype(F16).to_dtype(F32)
}

/// The outputs, and then the gradients for cotangents that depend only on the outputs' shapes.
fn results(inputs: Vec<Param>, pass: impl FnOnce(&[Param]) -> Pass) -> Vec<Tensor> {
    let (pass, mut grads) = (pass(&inputs), Grads::new(&inputs));
    let mut results: Vec<Tensor> = pass.losses().iter().map(Tensor::detach).collect();
    let cotangent = |y: &Tensor| {
        let wave = coarse(&(Tensor::arange(y.numel()).to_dtype(F32) + 1.0).sin());
        wave.reshape(y.shape()).to(y.device()).to_dtype(y.dtype())
    };
    pass.cotangents(results.iter().map(cotangent)).backward(&mut grads);
    for input in &inputs {
        let grad = grads.of(input).expect("each input has a gradient");
        assert_eq!(grad.dtype(), F32);
        results.push(grad.clone());
    }
    results
}

#[track_caller]
fn assert_within(share: f64, got: &Tensor, expected: &Tensor) {
    assert_eq!(got.shape(), expected.shape());
    let (got, expected) = (got.to_vec::<f64>(), expected.to_vec::<f64>());
    let limit = share * expected.iter().fold(0.0, |largest, x| x.abs().max(largest));
    let agrees = got.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= limit);
    assert!(agrees, "{got:?} is not {expected:?}");
}

/// Runs each case on every mix of dtypes that `is_tried` under a precision.
fn check_every_op(is_tried: fn(&[DType], DType) -> bool) {
    let mut failures = Vec::new();
    for_each_case(F32, &mut |case, inputs, pass, _, _| {
        let typed = |dtypes: &[DType]| {
            inputs.iter().zip(dtypes).map(|(x, &to)| Param::new(coarse(x).to_dtype(to))).collect()
        };
        let count = inputs.len() as u32;
        let expected = results(typed(&vec![F32; inputs.len()]), pass);
        for (mix, precision) in (0..3usize.pow(count)).flat_map(|mix| [(mix, F32), (mix, BF16)]) {
            let dtype = |at| [BF16, F16, F32][mix / 3usize.pow(at) % 3];
            let dtypes: Vec<DType> = (0..count).map(dtype).collect();
            let unit = dtypes.iter().map(|&of| roundoff(of)).fold(roundoff(precision), f64::max);
            let compare = AssertUnwindSafe(|| {
                let got = results(typed(&dtypes), |all| with_precision(precision, || pass(all)));
                for (got, expected) in got.iter().zip(&expected) {
                    assert_within(ROUNDINGS * unit, got, expected);
                }
            });
            if is_tried(&dtypes, precision) && catch_unwind(compare).is_err() {
                return failures.push(format!("{case} of {dtypes:?} under {precision}"));
            }
        }
    });
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn every_op_takes_any_mix_on_the_cpu() {
    check_every_op(|_, _| true);
}

#[test]
fn every_op_takes_any_mix_on_a_simulated_device() {
    with_device(Device::Simulated(0), || check_every_op(|_, _| true));
}

/// Each mix compiles kernels of its own, so only that of a model under the scope is tried.
#[test]
#[ignore = "needs a CUDA device"]
fn every_op_takes_bf16_on_cuda() {
    with_device(Device::Cuda(0), || {
        check_every_op(|dtypes, precision| {
            (dtypes[0], precision) == (BF16, BF16) && dtypes[1..].iter().all(|&other| other == F32)
        });
    });
}

fn vector(values: &[f32], dtype: DType) -> Tensor {
    Tensor::from_vec(values.to_vec(), [values.len()]).to_dtype(dtype)
}

fn for_each_half(check: fn(DType)) {
    for device in DEVICES {
        with_device(device, || [BF16, F16].map(check));
    }
}

fn check_rounding(half: DType) {
    let unit = roundoff(half) as f32;
    let x = vector(&[1.0 + unit, 1.0 + 3.0 * unit, -1.0 - 1.5 * unit, f32::MAX, f32::NAN], half);
    let values = x.to_vec::<f32>();
    assert_eq!(values[..4], [1.0, 1.0 + 4.0 * unit, -1.0 - 2.0 * unit, f32::INFINITY]);
    assert!(values[4].is_nan());
    assert_eq!(x.select(0, 1).item::<f64>(), f64::from(values[1]));
    let past_a_tie = (1.0 + unit).next_up();
    let strided = Tensor::from_vec(vec![past_a_tie; 4], [2, 2]).transpose(0, 1);
    for x in [strided.to_dtype(half), Tensor::full([2, 2], past_a_tie.into(), half)] {
        assert_eq!(x.to_vec::<f32>(), [1.0 + 2.0 * unit; 4]);
    }
    // 1 + unit is no half, so a number that was rounded first would leave 1.5 as it is.
    let grown = vector(&[1.5], half) * f64::from(1.0 + unit);
    assert_eq!((grown.dtype(), grown.item()), (half, 1.5 + 2.0 * unit));
    let ones = Tensor::full([5000], 1.0, half);
    let sums = [ones.sum(..), ones.cumsum(0).select(0, -1), ones.mean(..) * 5000.0];
    assert_eq!(sums.map(|sum| (sum.dtype(), sum.item())), [(F32, 5000.0f32); 3]);
    let ones = ones.narrow(0, 0, 4096);
    assert_eq!(ones.matmul(&ones).item::<f32>(), 4096.0);
}

#[test]
fn a_result_is_rounded_once_and_to_even() {
    for_each_half(check_rounding);
}

fn check_without_gradients(half: DType) {
    let wide = vector(&[1.5, -2.5, 0.0, 3.25, 0.0, -0.75], F32).reshape([2, 3]).transpose(0, 1);
    let ops: [fn(&Tensor) -> Tensor; 20] = [
        |x| x.eq(1.5),
        |x| x.ne(x),
        |x| x.lt(0),
        |x| x.le(x.flip(0)),
        |x| x.gt(x.flip(1).to_dtype(F32)),
        |x| x.to_dtype(F32).ge(x.flip(0)),
        |x| x.sign(),
        |x| x.floor(),
        |x| x.round(),
        |x| x.argmax(0),
        |x| x.argmin(1),
        |x| x.topk(2, 1).1,
        |x| x.nonzero(),
        |x| x.zeros_like() + x.ones_like() + x.new_full(2, 0.5),
        |x| x.to_dtype(DType::I64),
        |x| x.to_dtype(DType::Bool),
        |x| x.to_dtype(DType::I64).to_dtype(x.dtype()),
        |x| x.to(Device::Cpu).to(x.device()),
        |x| x.eq(0).choose(1.0, x),
        |x| x.eq(3.25).to_dtype(x.dtype()).flatten(0).multinomial(1),
    ];
    for (at, op) in ops.iter().enumerate() {
        assert_eq!(op(&wide.to_dtype(half)).to_vec::<f64>(), op(&wide).to_vec::<f64>(), "op {at}");
    }
    assert!(vector(&[0.1], half).eq(0.1).item::<bool>(), "a number is compared as an element");
}

#[test]
fn ops_without_gradients_give_what_f32_gives() {
    for_each_half(check_without_gradients);
}

#[test]
#[ignore = "needs a CUDA device"]
fn halves_are_rounded_and_compared_on_cuda() {
    for half in [BF16, F16] {
        with_device(Device::Cuda(0), || [check_rounding, check_without_gradients].map(|f| f(half)));
    }
}

#[test]
fn a_half_is_promoted_only_beside_another_dtype_with_an_axis() {
    for_each_half(|half| {
        let (x, wide) = (vector(&[1.0, 2.0], half), vector(&[0.1, 0.2], F32));
        let other = x.to_dtype(if half == BF16 { F16 } else { BF16 });
        let (mut doubled, mut promoted, mut total) = (x.clone(), x.clone(), wide.clone());
        doubled += &x;
        promoted += &wide;
        total += &x;
        let kept = [&x + &x, 1.0 - &x, &x * wide.sum(..), cat(&[&x, &x], 0), x.amax(..), doubled];
        assert_eq!(kept.map(|y| y.dtype()), [half; 6]);
        for sum in [&x + &wide, &wide + &x, promoted, total] {
            assert_eq!((sum.dtype(), sum.to_vec()), (F32, vec![1.1f32, 2.2]));
        }
        assert_eq!(cat(&[&x, &wide], 0).to_vec::<f32>(), [1.0, 2.0, 0.1, 0.2]);
        let widened = [&x * &other, x.softmax(0), x.rms_norm(2, None, 1e-5), mse(&x, &x)];
        assert_eq!(widened.map(|y| y.dtype()), [F32; 4]);
        assert_eq!(x.matmul(&x).dtype(), if half == BF16 { BF16 } else { F32 });
        assert_eq!(x.matmul(&wide).dtype(), F32);
        assert_eq!(with_precision(BF16, || x.matmul(&wide)).dtype(), BF16);
        let double = wide.to_dtype(F64);
        assert_eq!(with_precision(BF16, || double.matmul(&double)).dtype(), F64);
    });
}

#[test]
fn the_lowest_f32_as_a_filler_stays_finite() {
    for_each_half(|half| {
        let x = vector(&[1.0, 2.0], half);
        assert_eq!(x.masked_fill(&x.gt(0), f32::MIN).softmax(0).to_vec::<f32>(), [0.5, 0.5]);
    });
}

#[test]
fn draws_keep_their_dtype_range_and_moments() {
    for_each_half(|half| {
        let like = Tensor::full([40_000], 0.0, half);
        let (uniform, normal) = (like.rand_like(), like.randn_like());
        assert_eq!([uniform.dtype(), normal.dtype()], [half; 2]);
        assert!(uniform.amin(..).item::<f64>() >= 0.0 && uniform.amax(..).item::<f64>() < 1.0);
        assert!((uniform.mean(..).item::<f64>() - 0.5).abs() < 0.01);
        assert!((normal.var(.., 1).item::<f64>() - 1.0).abs() < 0.04);
    });
}

#[test]
fn a_half_prints_its_dtype() {
    for half in [BF16, F16] {
        let x = vector(&[0.5, -1.25], half);
        let with_dtype = |wide: String| wide.replace(')', &format!(", dtype={half})"));
        assert_eq!(x.to_string(), with_dtype(x.to_dtype(F32).to_string()));
        assert_eq!(format!("{x:?}"), format!("tensor([  0.5, -1.25], shape=[2], dtype={half})"));
    }
}
