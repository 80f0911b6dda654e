//! The statistics of a batch that lies on several ranks.

use gradwright::{DynLayer, Keep, Layer, Tensor, graph, stack};

/// Each channel's mean and biased variance over all ranks, and how many values those are of.
///
/// Ranks exchange their means and their squares about those, which lose nothing to a large mean.
#[graph]
#[track_caller]
pub(crate) fn joint_statistics(x: &Tensor, all_gather: &DynLayer) -> (Tensor, Tensor, f64) {
    let (channels, axes) = (x.size(1), beside_channels(x.rank()));
    let count = x.numel() / channels.max(1);
    let x = x.to_dtype(x.dtype().computed());
    let mean = x.sum(Keep(&axes)) / count.max(1) as f64;
    let squares = (&x - &mean).pow(2).sum(&axes);
    let own = stack(&[mean.reshape([channels]), squares, x.new_full([channels], count as f64)], 0);
    // A rank with no data weighs nothing in the reduction, so it may give no row.
    let all = all_gather.forward(&own.unsqueeze(0).narrow(0, 0, count.min(1)));

    let (means, counts) = (all.select(1, 0), all.select(1, 2).detach());
    let total = first_channels_total(counts.to_vec::<f64>(), channels);
    assert!(total != 1.0, "batch_norm: all ranks together have only one value in each channel");
    let mean = (&means * &counts).sum(0) / total.max(1.0);
    let squares = (all.select(1, 1) + (means - &mean).pow(2) * counts).sum(0);
    (mean, squares / total.max(1.0), total)
}

/// `(x − mean) · scale · weight + bias`, with one of each for every channel.
#[graph]
#[track_caller]
pub(crate) fn by_channel(
    x: &Tensor,
    mean: &Tensor,
    scale: &Tensor,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
) -> Tensor {
    let scale = match weight {
        Some(weight) => scale * weight,
        None => scale.clone(),
    };
    let mut y = (x.transpose(1, -1) - mean) * scale;
    if let Some(bias) = bias {
        y += bias;
    }
    y.transpose(1, -1).to_dtype(x.dtype())
}

fn beside_channels(rank: usize) -> Vec<usize> {
    (0..rank).filter(|&axis| axis != 1).collect()
}

fn first_channels_total(counts: Vec<f64>, channels: usize) -> f64 {
    counts.into_iter().step_by(channels.max(1)).sum()
}
