//! Attention in plain ops, and with grouped queries.

use crate::defining::*;

/// Attention in which each key head serves several query heads. Those become an axis of their own,
/// along which the keys broadcast.
#[cfg_attr(twins, graph(boxed))]
#[track_caller]
pub(crate) fn grouped(
    queries: &Tensor,
    keys: &Tensor,
    values: &Tensor,
    mask: Option<&Tensor>,
    bias: Option<&Tensor>,
    options: Attention,
) -> Tensor {
    let (heads, shared, length) = (queries.size(-3), keys.size(-3), queries.size(-2));
    // A lone query that sees every key can be a row beside its group, and the keys are read once.
    let ahead = options.keys_ahead(length, keys.size(-2));
    let as_rows = length == 1 && ahead.is_none_or(|ahead| ahead + 1 >= keys.size(-2) as isize);
    let groups = Groups { heads, shared, as_rows };
    let (mut grouped_mask, mut grouped_bias) = (None, None);
    if let Some(mask) = mask {
        grouped_mask = Some(mask.reshape(groups.shape_of("mask", mask.shape())));
    }
    if let Some(bias) = bias {
        grouped_bias = Some(bias.reshape(groups.shape_of("bias", bias.shape())));
    }
    let (mask, bias) = (grouped_mask.as_ref(), grouped_bias.as_ref());
    let queries = queries.reshape(groups.shape_of("queries", queries.shape()));
    let mixed = if as_rows {
        queries.attention(keys, values, mask, bias, options.causal(false))
    } else {
        queries.attention(&keys.unsqueeze(-3), &values.unsqueeze(-3), mask, bias, options)
    };
    mixed.reshape(groups.joined(mixed.shape(), length))
}

struct Groups {
    heads: usize,
    shared: usize,
    /// Whether a group takes the place of the one query.
    as_rows: bool,
}

impl Groups {
    /// `[.., heads, L, _]` with its heads cut into groups.
    #[track_caller]
    fn shape_of(&self, what: &str, shape: &[usize]) -> Dims {
        let &[ref leading @ .., own, rows, columns] = shape else {
            assert!(
                !self.as_rows || shape.len() < 2 || shape[0] == 1,
                "attention: {what} {shape:?} does not broadcast to one query"
            );
            return Dims::from_slice(shape);
        };
        assert!(
            (own == 1 || own == self.heads) && (!self.as_rows || rows == 1),
            "attention: {what} {shape:?} does not broadcast to the scores of {} heads",
            self.heads
        );
        let cut = if own == 1 { [1, 1] } else { [self.shared, self.heads / self.shared] };
        let rows = (!self.as_rows).then_some(rows);
        leading.iter().copied().chain(cut).chain(rows).chain([columns]).collect()
    }

    fn joined(&self, shape: &[usize], length: usize) -> Dims {
        let leading = &shape[..shape.len() - if self.as_rows { 3 } else { 4 }];
        leading.iter().copied().chain([self.heads, length, shape[shape.len() - 1]]).collect()
    }
}

#[cfg_attr(twins, graph(boxed))]
#[track_caller]
pub(super) fn attention(
    queries: &Tensor,
    keys: &Tensor,
    values: &Tensor,
    mask: Option<&Tensor>,
    bias: Option<&Tensor>,
    options: Attention,
) -> Tensor {
    let mut scores = queries.matmul(&keys.transpose(-1, -2)) * options.scale_for(keys.size(-1));
    if let Some(bias) = bias {
        scores += bias;
    }
    if let Some(mask) = mask {
        scores = scores.masked_fill(&mask.eq(0), f64::NEG_INFINITY);
    }
    if let Some(future) = future(keys.device(), queries.size(-2), keys.size(-2), options) {
        scores = scores.masked_fill(&future, f64::NEG_INFINITY);
    }
    // This also turns the NaNs of a query that sees no key into zeros.
    let mut weights = scores.softmax(-1).masked_fill(&scores.eq(f64::NEG_INFINITY), 0.0);
    let shapes = [queries.shape(), keys.shape(), values.shape()];
    if let Some(factors) = options.dropout_factors(shapes, keys.device(), keys.dtype()) {
        weights *= factors;
    }
    weights.weighing(values)
}

/// If causal, `[queries, keys]` and true where the key lies ahead of the query.
#[track_caller]
fn future(device: Device, queries: usize, keys: usize, options: Attention) -> Option<Tensor> {
    let ahead = options.keys_ahead(queries, keys)? as i64;
    Some(with_device(device, || {
        Tensor::arange(keys).gt(Tensor::arange(queries).unsqueeze(1) + ahead)
    }))
}
