//! Each wrong argument panics at the caller's line, naming the op and the values.

use gradwright::prelude::*;
use gradwright::{Attention, Convolution, Pooling};

use crate::elementwise::misuse::refuses;

fn zeros<const N: usize>(shape: [usize; N]) -> Tensor {
    Tensor::zeros(shape)
}

#[test]
fn products_name_what_does_not_fit() {
    let (x, wide) = (zeros([2, 3]), zeros([2, 3]).to_dtype(DType::F64));
    refuses("matmul: shapes [2, 3] and [2, 3] do not fit", || x.matmul(&x));
    refuses("matmul: shapes [2, 3] and [2, 3] do not fit", || forward!(x.matmul(&x)));
    refuses("matmul: shapes [] and [] do not fit", || zeros([]).matmul(&zeros([])));
    let message = "matmul: the leading axes of shapes [2, 1, 1] and [3, 1, 1]";
    refuses(message, || zeros([2, 1, 1]).matmul(&zeros([3, 1, 1])));
    refuses("matmul: dtypes differ", || x.matmul(&wide));
    refuses("matmul: needs f32 or f64", || x.to_dtype(DType::I64).matmul(&x));
    refuses("linear: input [2, 3] does not fit weight [3, 2]", || x.linear(&zeros([3, 2]), None));
    refuses("linear: bias [3] does not fit weight [2, 3]", || x.linear(&x, Some(&zeros([3]))));
}

#[test]
fn convolutions_name_what_does_not_fit() {
    let (x, w, plain) = (zeros([1, 4, 5, 5]), zeros([3, 4, 3, 3]), Convolution::new());
    let layer = Conv2d::new(3, 2, 1);
    refuses("conv2d: input [4, 5, 5] is not", || zeros([4, 5, 5]).conv2d(&w, None, plain));
    refuses("conv1d: input [1, 4, 5, 5] is not", || x.conv1d(&w, None, Convolution::new()));
    refuses("conv2d: input [1, 4, 5, 5] does not fit weight [2, 3, 1, 1]", || layer.forward(&x));
    let message = "conv2d: input [1, 4, 5, 5] does not fit weight [2, 3, 1, 1]";
    refuses(message, || forward!(layer.forward(&x)));
    let message = "conv2d: the outputs of weight [3, 2, 1, 1] do not divide into 2 groups";
    refuses(message, || x.conv2d(&zeros([3, 2, 1, 1]), None, plain.groups(2)));
    let message = "conv2d: input [1, 4, 5, 5] with padding [0, 0] is smaller than the window";
    refuses(message, || x.conv2d(&w, None, plain.dilation(3)));
    refuses("conv2d: bias [4] does not fit", || x.conv2d(&w, Some(&zeros([4])), plain));
    refuses("conv2d: dtypes differ", || x.conv2d(&w.to_dtype(DType::F64), None, plain));
    refuses("stride: must be at least 1, not [1, 0]", || layer.clone().stride([1, 0]));
    refuses("dilation: must be at least 1", || plain.dilation(0));
    refuses("groups: must be at least 1", || plain.groups(0));
    refuses("Conv2d: 3 inputs and 2 outputs do not divide into 2 groups", || layer.groups(2));
    refuses("Conv1d: kernel_size [0] is empty", || Conv1d::new(1, 1, 0));
}

#[test]
fn pools_name_what_does_not_fit() {
    let x = zeros([1, 1, 2, 2]);
    let message = "max_pool2d: input [1, 1, 2, 2] with padding [0, 0] is smaller than the window";
    refuses(message, || MaxPool2d::new(3).forward(&x));
    refuses("avg_pool2d: input [2, 2] is not", || zeros([2, 2]).avg_pool2d(Pooling::new(1)));
    let message = "adaptive_avg_pool2d: input [1, 1, 0, 2] is not";
    refuses(message, || zeros([1, 1, 0, 2]).adaptive_avg_pool2d(1));
    refuses("padding: [2, 2] is more than half of the window", || MaxPool2d::new(3).padding(2));
    refuses("kernel_size: must be at least 1", || AvgPool2d::new(0));
    refuses("kernel_size: [5000, 5000] is more than 16777216 pixels", || Pooling::new(5000));
}

#[test]
fn attention_names_what_does_not_fit() {
    let (x, plain) = (zeros([2, 3, 4]), Attention::new());
    let message = "attention: queries [2, 3, 4], keys [2, 3, 5] and";
    refuses(message, || x.attention(&zeros([2, 3, 5]), &x, None, None, plain));
    let message = "attention: queries [2, 3, 4], keys [2, 3, 4] and values [2, 2, 4]";
    refuses(message, || x.attention(&x, &zeros([2, 2, 4]), None, None, plain));
    let message = "attention: queries [2, 3, 4], keys [3, 3, 4] and";
    refuses(message, || x.attention(&zeros([3, 3, 4]), &x, None, None, plain));
    let message = "attention: the mask is f32 [3]";
    refuses(message, || x.attention(&x, &x, Some(&zeros([3])), None, plain));
    let message = "attention: bias [4] does not broadcast to the scores [2, 3, 3]";
    refuses(message, || x.attention(&x, &x, None, Some(&zeros([4])), plain));
}

#[test]
fn products_over_the_samples_are_refused() {
    let (x, w) = (zeros([3, 3]).as_samples(), Param::new(zeros([3, 3])));
    refuses("matmul: mixes the samples", || forward!(w.matmul(&x)));
    let message = "attention: mixes the samples";
    refuses(message, || forward!(w.attention(&x, &x, None, None, Attention::new())));
}
