//! The negative log-likelihood of labels.

use super::losses::label_weights;
use crate::defining::*;

#[cfg_attr(twins, graph(boxed))]
#[track_caller]
pub(crate) fn nll(
    x: &Tensor,
    target: &Tensor,
    weights: Option<&Tensor>,
    ignore_index: i64,
    reduction: Reduction,
) -> Tensor {
    let (target, axis) = (target.to(x.device()), usize::from(x.rank() > 1));
    let (counts, dtype) = (target.ne(ignore_index), x.dtype().computed());
    let own_weights = label_weights(&target, weights, ignore_index, dtype);
    let picked = match x.size(axis) {
        0 => x.sum(axis),
        _ => x.gather(axis, &counts.choose(&target, 0).unsqueeze(axis)).squeeze(axis),
    };
    let losses = counts.choose(-picked.to_dtype(dtype) * &own_weights, 0.0);
    match reduction {
        Reduction::Mean => losses.sum(..) / own_weights.sum(..),
        Reduction::Sum => losses.sum(..),
        _ => losses,
    }
}
