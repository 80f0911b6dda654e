//! Convolutions, by cuDNN if it is there and by our own kernels.

use gradwright::__internal::tensor::without_cudnn;
use gradwright::prelude::*;

use crate::harness::Layout::*;
use crate::harness::{INFINITY, NAN, values, with_slices};

fn both_ways(check: impl Fn()) {
    check();
    without_cudnn(check);
}

#[test]
fn results_and_gradients() {
    let plain = Convolution::new();
    let uneven = plain.stride([2, 1]).dilation([1, 2]).groups(2);
    let depthwise = plain.padding(2).stride(2).groups(8);
    let cases = [
        ([0, 4, 5, 5], [6, 4, 3, 3], plain, Dense, DType::F32),
        ([2, 4, 5, 6], [6, 4, 1, 1], plain, Misaligned, DType::F32),
        ([2, 1, 5, 6], [1, 1, 2, 2], plain, Misaligned, DType::BF16),
        ([2, 4, 9, 8], [6, 2, 3, 2], uneven, Gapped(1), DType::F64),
        ([2, 4, 9, 8], [6, 2, 3, 2], uneven.padding([1, 3]), Gapped(1), DType::F32),
        ([3, 8, 12, 11], [6, 8, 3, 3], plain.padding(1), ChannelsLast, DType::F32),
        ([3, 8, 12, 11], [8, 1, 3, 3], depthwise, ChannelsLast, DType::BF16),
    ];
    both_ways(|| {
        for (x, w, options, layout, dtype) in cases {
            let inputs = [&x[..], &w, &w[..1]].map(|shape| values(0, shape).to_dtype(dtype));
            layout.agree("conv2d", inputs.each_ref(), |[x, w, b]| {
                forward!(x.conv2d(w, Some(b), options))
            });
        }
        // The weight's second gradient is added to its first.
        let options = Convolution::new().padding(1);
        Dense.agree("conv1d", [&values(0, &[2, 4, 9]), &values(1, &[4, 4, 2])], |[x, w]| {
            forward!(x.conv1d(w, None, options).conv1d(w, None, options.stride(2)))
        });
    });
}

#[test]
fn a_gradient_of_zero_takes_nothing_from_a_nan() {
    let x = with_slices(&values(0, &[3, 4, 7, 6]), 0, &[1], NAN);
    let w = with_slices(&values(1, &[6, 2, 3, 2]), 0, &[1, 4], INFINITY);
    let uneven = Convolution::new().groups(2).stride([2, 1]).dilation([1, 2]);
    let spoiled =
        with_slices(&with_slices(&Tensor::zeros([3, 6, 1, 1]), 0, &[1], 1.0), 1, &[1, 4], 1.0)
            .gt(0);
    both_ways(|| {
        for dtype in [DType::F32, DType::BF16] {
            let inputs = [&x, &w].map(|x| x.to_dtype(dtype));
            Dense.agree("conv2d", inputs.each_ref(), |[x, w]| {
                // Spoiled results are left out, since an infinity times the padding may be NaN or 0.
                forward!(
                    x.conv2d(w, None, uneven.padding([1, 2]))
                        .masked_fill(&spoiled.to(x.device()), 0.0)
                )
            });
        }
    });
}
