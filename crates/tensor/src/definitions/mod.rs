// What each elementwise and each fused op means. Two crates compile these files: `gradwright-tensor`
// for the methods, and `gradwright-autodiff`, with `cfg(twins)`, for their backward passes.
//
// In a doc comment of an op, the first paragraph gives the result and the second the gradient.

pub(crate) mod attention;
pub(crate) mod elementwise;
mod interpolate;
mod losses;
mod norms;
mod softmax;
mod statistics;
mod windows;

#[cfg(not(twins))]
pub use self::interpolate::Interpolation;
use crate::defining::*;

/// A fused op in plain ops.
#[cfg_attr(twins, graph(boxed))]
#[track_caller]
pub(crate) fn composite(op: &Fused, inputs: [Option<&Tensor>; FUSED_INPUTS]) -> Tensor {
    const GIVEN: &str = "the op has this input";
    let [x, second, third, fourth, fifth] = inputs;
    let x = x.expect(GIVEN);
    match op {
        Fused::Softmax { axis } => softmax::softmax(x, *axis),
        Fused::LogSoftmax { axis } => softmax::log_softmax(x, *axis),
        Fused::Normalize { axis, eps } => norms::normalize(x, *axis, *eps),
        Fused::Statistic { kind, axes, shape } => match *kind {
            Statistic::Variance { correction } => statistics::variance(x, axes, correction),
            Statistic::Deviation { correction } => statistics::deviation(x, axes, correction),
            Statistic::Norm => statistics::norm(x, axes),
            Statistic::LogSumExp => softmax::logsumexp(x, axes),
        }
        .reshape(shape),
        Fused::TrailingNorm { axes, centered, eps } => {
            norms::affine(&norms::over_trailing(x, *axes, *centered, *eps), second, third)
        }
        Fused::GroupNorm { groups, eps } => {
            norms::by_channel(&norms::over_groups(x, *groups, *eps), second, third)
        }
        Fused::BatchNorm { eps } => norms::by_channel(&norms::over_batch(x, *eps), second, third),
        Fused::BatchNormWith { eps } => {
            let (mean, variance) = (fourth.expect(GIVEN), fifth.expect(GIVEN));
            norms::by_channel(&norms::by_given(x, mean, variance, *eps), second, third)
        }
        Fused::CrossEntropy { axis, labels, reduction } => {
            losses::cross_entropy(x, second.expect(GIVEN), third, *axis, *labels, *reduction)
        }
        Fused::Mse { divisor } => losses::mse(x, second.expect(GIVEN), *divisor),
        Fused::Attention(options) => attention::attention(
            x,
            second.expect(GIVEN),
            third.expect(GIVEN),
            fourth,
            fifth,
            *options,
        ),
        Fused::MaxPool(regions) => windows::max_pool(x, regions),
        Fused::AveragePool(regions) => windows::average_pool(x, regions),
    }
}

/// What a fused op gives beside its result.
#[cfg(not(twins))]
pub(crate) fn extras(op: &Fused, inputs: [Option<&Tensor>; FUSED_INPUTS]) -> [Option<Tensor>; 2] {
    match (op, inputs) {
        (Fused::BatchNorm { .. }, [Some(x), ..]) => {
            let axes = norms::beside_channels(x.rank());
            match x.numel() {
                0 => [(); 2].map(|()| Some(x.sum(&axes[..]))),
                _ => [Some(x.mean(&axes[..])), Some(x.var(&axes[..], 1))],
            }
        }
        (Fused::CrossEntropy { labels, .. }, [_, Some(target), weights, ..]) => {
            [Some(label_total(target, weights, *labels)), None]
        }
        _ => [None, None],
    }
}

/// What the labels weigh in all, in `f64`.
#[cfg(not(twins))]
pub(crate) fn label_total(target: &Tensor, weights: Option<&Tensor>, labels: Labels) -> Tensor {
    let wide = weights.map(|weights| weights.to_dtype(DType::F64));
    losses::label_weights(target, wide.as_ref(), labels.ignore_index, DType::F64).sum(..)
}
