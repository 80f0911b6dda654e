use std::panic::{AssertUnwindSafe, catch_unwind};

use gradwright::prelude::*;
use gradwright::{Attention, Convolution, Pooling};

#[track_caller]
fn assert_panics<R>(expected: &str, run: impl FnOnce() -> R) {
    let Err(payload) = catch_unwind(AssertUnwindSafe(run)) else { panic!("no panic: {expected}") };
    let literal = payload.downcast_ref::<&str>().copied();
    let message = literal.or(payload.downcast_ref::<String>().map(String::as_str)).unwrap();
    assert!(message.contains(expected), "`{message}` lacks `{expected}`");
}

fn zeros<const N: usize>(shape: [usize; N]) -> Tensor {
    Tensor::zeros(shape)
}

#[test]
fn products_name_what_does_not_fit() {
    let x = zeros([2, 3]);
    assert_panics("matmul: shapes [2, 3] and [2, 3] do not fit", || x.matmul(&x));
    assert_panics("matmul: shapes [] and [] do not fit", || zeros([]).matmul(&zeros([])));
    assert_panics("leading axes of shapes [2, 1, 1] and [3, 1, 1]", || {
        zeros([2, 1, 1]).matmul(&zeros([3, 1, 1]))
    });
    assert_panics("matmul: dtypes differ", || x.matmul(&x.to_dtype(DType::F64)));
    assert_panics("matmul: needs f32 or f64", || x.to_dtype(DType::I64).matmul(&x));
    assert_panics("linear: input [2, 3] does not fit weight [3, 2]", || {
        x.linear(&zeros([3, 2]), None)
    });
    assert_panics("linear: bias [3] does not fit weight [2, 3]", || {
        x.linear(&x, Some(&zeros([3])))
    });
}

#[test]
fn convolutions_name_what_does_not_fit() {
    let (x, w, plain) = (zeros([1, 4, 5, 5]), zeros([3, 4, 3, 3]), Convolution::new());
    assert_panics("conv2d: input [4, 5, 5] is not", || zeros([4, 5, 5]).conv2d(&w, None, plain));
    assert_panics("conv1d: input [1, 4, 5, 5] is not", || x.conv1d(&w, None, Convolution::new()));
    assert_panics("does not fit weight [3, 4, 3, 3]", || x.conv2d(&w, None, plain.groups(2)));
    assert_panics("do not divide into 2 groups", || {
        x.conv2d(&zeros([3, 2, 1, 1]), None, plain.groups(2))
    });
    assert_panics("is smaller than the window", || x.conv2d(&w, None, plain.dilation(3)));
    assert_panics("conv2d: bias [4] does not fit", || x.conv2d(&w, Some(&zeros([4])), plain));
    assert_panics("conv2d: dtypes differ", || x.conv2d(&w.to_dtype(DType::F64), None, plain));
    assert_panics("stride: must be at least 1, not [1, 0]", || plain.stride([1, 0]));
    assert_panics("dilation: must be at least 1", || plain.dilation(0));
    assert_panics("groups: must be at least 1", || plain.groups(0));
    assert_panics("Conv2d: 4 inputs and 3 outputs do not divide", || {
        Conv2d::new(4, 3, 1).groups(2)
    });
    assert_panics("Conv1d: kernel_size [0] is empty", || Conv1d::new(1, 1, 0));
}

#[test]
fn pools_name_what_does_not_fit() {
    let x = zeros([1, 1, 2, 2]);
    assert_panics("is smaller than the window [3, 3]", || x.max_pool2d(Pooling::new(3)));
    assert_panics("avg_pool2d: input [2, 2] is not", || zeros([2, 2]).avg_pool2d(Pooling::new(1)));
    assert_panics("input [1, 1, 0, 2] is not", || zeros([1, 1, 0, 2]).adaptive_avg_pool2d(1));
    assert_panics("more than half of the window", || MaxPool2d::new(3).padding(2));
    assert_panics("kernel_size: must be at least 1", || AvgPool2d::new(0));
    assert_panics("is more than 16777216 pixels", || Pooling::new(5000));
}

#[test]
fn attention_names_what_does_not_fit() {
    let (x, plain) = (zeros([2, 3, 4]), Attention::new());
    assert_panics("keys [2, 3, 5]", || x.attention(&zeros([2, 3, 5]), &x, None, None, plain));
    assert_panics("values [2, 2, 4]", || x.attention(&x, &zeros([2, 2, 4]), None, None, plain));
    assert_panics("keys [3, 3, 4]", || x.attention(&zeros([3, 3, 4]), &x, None, None, plain));
    assert_panics("the mask is f32 [3]", || x.attention(&x, &x, Some(&zeros([3])), None, plain));
    assert_panics("bias [4] does not broadcast to the scores [2, 3, 3]", || {
        x.attention(&x, &x, None, Some(&zeros([4])), plain)
    });
}

#[test]
fn products_over_the_samples_are_refused() {
    let (x, w) = (zeros([3, 3]).as_samples(), Param::new(zeros([3, 3])));
    assert_panics("matmul: mixes the samples", || forward!(w.matmul(&x)));
    assert_panics("attention: mixes the samples", || {
        forward!(w.attention(&x, &x, None, None, Attention::new()))
    });
}
