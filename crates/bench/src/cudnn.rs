//! Checking cuDNN's convolutions against our own kernels, on a card.

use gradwright::__internal::tensor::{cudnn_use, without_cudnn};
use gradwright::prelude::*;
use serde_json::{Value, json};

/// The input, the weight, and the options.
type Case = ([usize; 4], [usize; 4], Convolution<2>);

/// Each kind of layer in the workloads, and the options that they do not use.
fn cases(small: bool) -> [Case; 9] {
    let (plain, n, [side, wide]) = (Convolution::new(), 2, if small { [6, 8] } else { [56, 64] });
    let deep = 8 * wide;
    [
        ([n, 3, 4 * side, 4 * side], [wide, 3, 7, 7], plain.stride(2).padding(3)),
        ([n, wide, side, side], [wide, wide, 3, 3], plain.padding(1)),
        ([n, wide, side, side], [2 * wide, wide, 3, 3], plain.stride(2).padding(1)),
        ([n, wide, side, side], [2 * wide, wide, 1, 1], plain.stride(2)),
        ([n, deep, 3, 3], [deep, deep, 3, 3], plain.padding(1)),
        ([side, 1, 12, 12], [wide, 1, 3, 3], plain),
        ([n, wide, side, side], [wide, 1, 3, 3], plain.padding(1).groups(wide)),
        (
            [3, 6, 11, 9],
            [10, 3, 3, 2],
            plain.stride([2, 1]).padding([1, 2]).dilation([1, 2]).groups(2),
        ),
        ([1, 5, 1, 33], [7, 5, 1, 4], plain.stride([1, 3])),
    ]
}

/// The result, and the gradients of the input and the weight.
fn results(
    [x, weight, bias]: &[Tensor; 3],
    options: Convolution<2>,
    precision: DType,
) -> [Tensor; 3] {
    let both = [x, weight].map(|x| Param::new(x.clone()));
    let mut grads = Grads::new(&both);
    let pass =
        with_precision(precision, || forward!(both[0].conv2d(&both[1], Some(bias), options)));
    let y = pass.losses()[0].clone();
    gradwright::seed(1);
    let seed = with_device(y.device(), || Tensor::rand(y.shape()) - 0.5).to_dtype(y.dtype());
    pass.cotangents(vec![seed]).backward(&mut grads);
    let [d_x, d_weight] =
        both.each_ref().map(|param| grads.of(param).expect("it was read").clone());
    [y, d_x, d_weight].map(|result| result.to_dtype(DType::F32))
}

fn largest(x: &Tensor) -> f64 {
    x.abs().amax(..).item()
}

/// Says how many results cuDNN took, and which of them are wrong or differ from run to run.
pub fn check(device: Device, small: bool) -> Value {
    let before = match cudnn_use(device) {
        Ok(before) => before,
        Err(why) => return json!({ "unused": why }),
    };
    let (mut failures, mut total) = (Vec::new(), 0);
    // Rounding to TF32 would exceed the first. The second is two steps of bf16.
    for (precision, tolerance) in [(DType::F32, 1e-4), (DType::BF16, 1.0 / 64.0)] {
        for (x, weight, options) in cases(small) {
            gradwright::seed(0);
            let inputs = [&x[..], &weight, &weight[..1]]
                .map(|shape| with_device(device, || Tensor::rand(shape) - 0.5));
            let run = || results(&inputs, options, precision);
            let (own, first, second) = (without_cudnn(run), run(), run());
            for (at, name) in
                ["result", "input's gradient", "weight's gradient"].into_iter().enumerate()
            {
                let what = format!("the {name} of {x:?} and {weight:?} in {precision}");
                let gap = largest(&(&first[at] - &own[at])) / largest(&own[at]);
                if gap.is_nan() || gap > tolerance {
                    failures.push(format!("{what} is off by {gap:.1e} of its largest element"));
                } else if largest(&(&first[at] - &second[at])) != 0.0 {
                    failures.push(format!("{what} differs from run to run"));
                }
                total += 1;
            }
        }
    }
    let taken = cudnn_use(device).map_or(0, |after| after.calls - before.calls) / 2;
    json!({ "version": before.version, "results": total, "taken": taken, "failures": failures })
}
