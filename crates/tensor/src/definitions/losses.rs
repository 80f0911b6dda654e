//! The fused losses.

use crate::defining::*;

#[cfg_attr(twins, graph)]
#[track_caller]
pub(super) fn mse(x: &Tensor, target: &Tensor, divisor: usize) -> Tensor {
    // In `f64`, where the square of an `f32` neither overflows nor vanishes.
    ((x - target).to_dtype(DType::F64).pow(2).sum(..) / divisor).to_dtype(x.dtype())
}

/// What each label weighs: 0 if it is ignored, and else its class's weight or 1.
#[cfg_attr(twins, graph)]
#[track_caller]
pub(crate) fn label_weights(
    target: &Tensor,
    weights: Option<&Tensor>,
    ignore_index: i64,
    dtype: DType,
) -> Tensor {
    let weights = match weights {
        Some(weights) if weights.numel() > 0 => weights,
        _ => return target.ne(ignore_index).to_dtype(dtype),
    };
    let (target, table) = (target.to(weights.device()), weights.unsqueeze(1));
    let counts = target.ne(ignore_index);
    counts.choose(table.embedding(&counts.choose(&target, 0), None).squeeze(-1), 0.0)
}

#[cfg_attr(twins, graph)]
#[track_caller]
pub(super) fn cross_entropy(
    logits: &Tensor,
    target: &Tensor,
    weights: Option<&Tensor>,
    axis: usize,
    labels: Labels,
    reduction: Reduction,
) -> Tensor {
    let (target, classes) = (target.to(logits.device()), logits.size(axis));
    let counts = target.ne(labels.ignore_index);
    let own_weights = label_weights(&target, weights, labels.ignore_index, logits.dtype());
    let costs = -logits.log_softmax(axis);
    let mut losses = match classes {
        0 => costs.sum(axis),
        _ => costs.gather(axis, &counts.choose(&target, 0).unsqueeze(axis)).squeeze(axis),
    } * (&own_weights * (1.0 - labels.smoothing));
    // Not merely quicker: without smoothing, logits of −∞ must not be multiplied by 0.
    if labels.smoothing > 0.0 {
        let mut spread = costs.transpose(axis, -1) * (labels.smoothing / classes as f64);
        if let Some(weights) = weights {
            spread *= weights;
        }
        losses += spread.transpose(axis, -1).sum(axis);
    }
    let losses = counts.choose(&losses, 0.0);
    match reduction {
        Reduction::Mean => losses.sum(..) / own_weights.sum(..),
        Reduction::Sum => losses.sum(..),
        _ => losses,
    }
}
