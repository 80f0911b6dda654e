//! Kernels that touch every element of a dense tensor, on one with more than 2³². Only the end of each
//! result is compared, so the emulator can leave out all but the last blocks: see `.ci/cuda`.
//!
//! They call the kernels directly, since a pass would also add up whole tensors.

use gradwright::__internal::tensor::{Call, Fast, Geometry, Slices, Spare, Wanted, add_slices};
use gradwright::prelude::*;

use crate::harness::{CARD, assert_close, card_alone, precision_of, values};

/// A full grid takes a whole number of turns over each tensor here, so its last block ends it.
const PERIODS: usize = 136;
const IMAGES_IN_A_PERIOD: usize = 1 << 15;

/// `[images, 16, 8, 8]` in bf16. An offset that wraps around finds other values.
fn pixels(seed: u64) -> Tensor {
    let [own, shared] = [&[PERIODS, 1, 1][..], &[1024]]
        .map(|shape| values(seed, shape).to_dtype(DType::BF16).to(CARD));
    (own.expand([PERIODS, IMAGES_IN_A_PERIOD, 1]) + shared).reshape([INFER, 16, 8, 8])
}

fn channels_second(pixels: &Tensor) -> Tensor {
    pixels.permute([0, 3, 1, 2])
}

fn last(x: &Tensor, axis: usize, count: usize) -> Tensor {
    x.narrow(axis, x.size(axis) - count, count)
}

fn input_gradient(fast: &Fast, grad: &Tensor) -> Tensor {
    let wanted = Wanted { inputs: [true, false, false, false, false], by_sample: false };
    let [d_x, ..] = (fast.gradients)(grad, wanted);
    d_x.expect("it was wanted")
}

#[track_caller]
fn assert_agree(what: &str, got: &Tensor, expected: &Tensor) {
    assert!(expected.abs().amax(..).item::<f64>() > 0.0, "{what} is all zeros");
    assert_close(what, got, &expected.to_dtype(got.dtype()), precision_of(DType::BF16));
}

/// Compares the last image with the CPU's. Without a `grad`, the result serves as its own.
fn check_fused(what: &str, grad: Option<Tensor>, call: impl Fn(&Tensor) -> Call<'_>) {
    let x = channels_second(&pixels(0));
    assert!(x.numel() > 1 << 32);
    let fast = call(&x).fast().expect("there is a kernel");
    let grad = grad.unwrap_or_else(|| fast.output.clone());
    let d_x = input_gradient(&fast, &grad);
    let [x, grad] = [x, grad].map(|x| last(&x, 0, 1).to(Device::Cpu).to_dtype(DType::F32));
    let expected = call(&x).fast().expect("the CPU has every kernel");
    assert_agree(what, &last(&fast.output, 0, 1), &expected.output);
    assert_agree(what, &last(&d_x, 0, 1), &input_gradient(&expected, &grad));
}

#[test]
#[ignore = "needs 64 GiB on the card"]
fn channel_norms() {
    let _alone = card_alone();
    let grad = channels_second(&pixels(1));
    check_fused("group_norm", Some(grad), |x| Call::group_norm(x, 8, [None, None], 1e-5));
}

#[test]
#[ignore = "needs 64 GiB on the card"]
fn pooling() {
    let _alone = card_alone();
    check_fused("max_pool2d", None, |x| Call::max_pool2d(x, Pooling::new(2)));
    check_fused("avg_pool2d", None, |x| Call::avg_pool2d(x, Pooling::new(2)));
}

/// One image, of which the second window reads the last two pixels.
#[test]
#[ignore = "needs 64 GiB on the card"]
fn convolution() {
    let _alone = card_alone();
    let x = channels_second(&pixels(0).reshape([1, INFER, 2, 8]));
    let weight = values(2, &[4, 8, 1, 2]).to_dtype(DType::BF16);
    let grad =
        cat(&[Tensor::zeros([1, 4, 1, 1]), values(3, &[1, 4, 1, 1])], 2).to_dtype(DType::BF16);
    let run = |x: &Tensor, grad: &Tensor, stride: usize| {
        let (weight, grad) = (weight.to(x.device()), grad.to(x.device()));
        let options = Convolution::new().stride([stride, 1]);
        let (of, mut d_w) = (Geometry::new("conv2d", x.shape(), weight.shape(), options), None);
        of.add_weight_gradient(&mut d_w, [&grad, x], 1.0, Spare::Left);
        let d_x = of.input_gradient(&grad, &weight, Spare::Left);
        [x.conv2d(&weight, None, options), d_x, d_w.unwrap()].map(|result| last(&result, 2, 1))
    };
    let expected = run(&last(&x, 2, 1).to(Device::Cpu), &last(&grad, 2, 1), 1);
    for (got, expected) in run(&x, &grad, x.size(2) - 1).iter().zip(&expected) {
        assert_agree("conv2d", got, expected);
    }
}

/// The gradient of a lookup in a huge table, and then from huge slices.
#[test]
#[ignore = "needs 64 GiB on the card"]
fn scatter_add() {
    let _alone = card_alone();
    let (rows, source) = (PERIODS * IMAGES_IN_A_PERIOD, values(4, &[3, 1024]));
    let index = Tensor::from_vec([1, 2, 1].map(|back| (rows - back) as i64).to_vec(), [3]);
    let (at, mut table) = (Slices { axis: 0, index: &index, skipped: None }, None);
    add_slices(&mut table, &[rows, 1024], at, &source.to(CARD), 1.0);
    let (table, [a, b, c]) = (table.unwrap(), [0, 1, 2].map(|row| source.select(0, row)));
    assert_agree("a table", &last(&table, 0, 2), &stack(&[&b, &(&a + &c)], 0));

    let (index, mut swapped) = (Tensor::from_vec(vec![1i64, 0], [2]), None);
    let at = Slices { axis: 1, index: &index, skipped: None };
    add_slices(&mut swapped, &[rows * 512, 2], at, &table.reshape([INFER, 2]), 1.0);
    let expected = (a + c).reshape([512, 2]).index_select(1, &index);
    assert_agree("slices", &last(&swapped.unwrap(), 0, 512), &expected);
}
