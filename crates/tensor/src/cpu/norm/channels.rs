//! Batch norm and group norm: with a weight and a bias for each channel on axis 1.
//!
//! In both layouts the input is a [`Grid`] whose cell `i` holds values of channel `i % channels`.
//! So the passes over the data only sum cells, or map them with a few coefficients each, and all
//! that differs between the norms is `f64` arithmetic on one number per cell.

use super::standard::{Affine, Standardizer, rounded};
use crate::Tensor;
use crate::cpu::reduce::grid::Grid;
use crate::cpu::reduce::lanes::{Moments, Real};
use crate::cpu::reduce::rows::{Rows, values};
use crate::dtype::with_float;

/// Where a norm's mean and variance come from.
#[derive(Clone, Copy)]
pub enum Statistics<'a> {
    /// Each channel, over the whole batch.
    Batch,
    /// Each of this many groups of adjacent channels, within each sample.
    Groups(usize),
    /// A given mean and variance for each channel.
    Given(&'a Tensor, &'a Tensor),
}

/// What a norm over channels keeps for its gradients. A *set* is the values standardised together.
#[derive(Clone)]
pub struct ChannelNorm {
    /// Packed by `layout`.
    x: Tensor,
    layout: Rows,
    channels_last: bool,
    /// The numbers of samples, channels, and positions in each channel.
    sizes: [usize; 3],
    /// The channels in a group, if each sample has its own sets.
    group_size: Option<usize>,
    /// Whether the statistics depend on `x`.
    measured: bool,
    weight: Vec<f64>,
    sets: Vec<Moments>,
    eps: f64,
}

impl ChannelNorm {
    /// The output is channels-last if `x` is.
    pub(crate) fn forward(
        x: &Tensor,
        statistics: Statistics<'_>,
        affine: Affine<'_>,
        eps: f64,
    ) -> (Tensor, Self) {
        let shape = x.shape();
        let (channels, positions) = (shape[1], shape[2..].iter().product());
        let channels_last = positions == 1 || (channels > 1 && x.layout.strides[1] == 1);
        let layout = Rows::new(shape, if channels_last { &[1] } else { &[] });
        let [weight, bias] = affine.packed(channels, x.dtype()).map(|values| values.to_vec());
        let mut saved = Self {
            x: layout.pack(x),
            layout,
            channels_last,
            sizes: [shape[0], channels, positions],
            group_size: match statistics {
                Statistics::Groups(groups) => Some((channels / groups).max(1)),
                _ => None,
            },
            measured: !matches!(statistics, Statistics::Given(..)),
            weight,
            sets: Vec::new(),
            eps,
        };
        saved.sets = if let Statistics::Given(mean, variance) = statistics {
            let given = mean.to_vec().into_iter().zip(variance.to_vec());
            given.map(|(center, variance)| Moments { center, offset: 0.0, variance }).collect()
        } else {
            with_float!(x.dtype(), T => saved.measure::<T>())
        };
        let y = with_float!(x.dtype(), T => saved.evaluate::<T>(&bias));
        (y, saved)
    }

    /// The mean and the unbiased variance of each set.
    pub(crate) fn mean_and_variance(&self) -> [Tensor; 2] {
        let unbias = self.set_size() as f64 / (self.set_size() as f64 - 1.0);
        let mean = self.sets.iter().map(|set| set.center + set.offset).collect();
        let variance = self.sets.iter().map(|set| set.variance * unbias).collect();
        [mean, variance].map(|values| rounded(values, &[self.sets.len()], self.x.dtype()))
    }

    /// With `by_sample`, no cell spans samples.
    fn grid(&self, by_sample: bool) -> Grid {
        let [samples, channels, positions] = self.sizes;
        if !self.channels_last {
            Grid { batches: samples * channels, rows: positions, columns: 1 }
        } else if by_sample || self.group_size.is_some() {
            Grid { batches: samples, rows: positions, columns: channels }
        } else {
            Grid { batches: 1, rows: samples * positions, columns: channels }
        }
    }

    /// The channel and the set of each cell.
    fn cells(&self, grid: Grid) -> impl Iterator<Item = (usize, usize)> {
        let (channels, group_size) = (self.sizes[1], self.group_size);
        let cells = (0..grid.cells()).zip((0..channels).cycle());
        cells.map(move |(cell, channel)| (channel, group_size.map_or(channel, |size| cell / size)))
    }

    fn set_size(&self) -> usize {
        self.group_size.unwrap_or(self.sizes[0]) * self.sizes[2]
    }

    fn standardizers(&self) -> Vec<Standardizer> {
        self.sets.iter().map(|&moments| Standardizer::new(moments, self.eps)).collect()
    }

    /// Adds the cells' sums up by set.
    fn pooled<const K: usize>(
        &self,
        grid: Grid,
        sums: impl IntoIterator<Item = [f64; K]>,
    ) -> Vec<[f64; K]> {
        let [samples, channels, _] = self.sizes;
        let sets = self.group_size.map_or(channels, |size| samples * channels / size);
        let mut totals = vec![[0.0; K]; sets];
        for ((_, set), sums) in self.cells(grid).zip(sums) {
            totals[set].iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
        }
        totals
    }

    /// Two passes, because `E[x²] - E[x]²` fails when the mean is large beside the spread.
    fn measure<T: Real>(&self) -> Vec<Moments> {
        let (grid, x, count) = (self.grid(false), values::<T>(&self.x), self.set_size());
        let totals = self.pooled(grid, grid.plain_sums(x));
        let means: Vec<T> =
            totals.iter().map(|[sum]| T::from_f64(sum / count.max(1) as f64)).collect();
        let centers: Vec<T> = self.cells(grid).map(|(_, set)| means[set]).collect();
        let sums = grid.sums([x, x], Some(&centers), |x, _, c| [x - c, (x - c) * (x - c)]);
        let sets = means.iter().zip(self.pooled(grid, sums));
        sets.map(|(center, sums)| Moments::around(center.to_f64(), sums, count)).collect()
    }

    fn evaluate<T: Real>(&self, bias: &[f64]) -> Tensor {
        let (grid, sets) = (self.grid(false), self.standardizers());
        let coefficients = self.cells(grid).map(|(channel, set)| {
            let (Standardizer { center, scale, shift }, weight) = (sets[set], self.weight[channel]);
            [center, scale * weight, shift * weight + bias[channel]]
        });
        self.scaled::<T>(grid, &self.x, &by_kind(coefficients))
    }

    /// `(packed - center)·scale + shift`, with the three given for each cell.
    fn scaled<T: Real>(&self, grid: Grid, packed: &Tensor, cells: &[Vec<T>; 3]) -> Tensor {
        let (x, mut y) = (values::<T>(packed), self.layout.stale(T::DTYPE));
        grid.map(y.data_mut(), [x, x], cells, |x, _, [center, scale, shift]| {
            (x - center) * scale + shift
        });
        self.layout.unpack(y)
    }

    /// The gradient of the input if `for_input`, and those of the weight and the bias. These two
    /// are `[samples, channels]` with `by_sample`, and else `[channels]`.
    pub fn gradients(
        &self,
        grad: &Tensor,
        for_input: bool,
        by_sample: bool,
    ) -> [Option<Tensor>; 3] {
        let (grid, grad, sets) =
            (self.grid(by_sample), self.layout.pack(grad), self.standardizers());
        let sums = with_float!(grad.dtype(), T => self.gradient_sums::<T>(grid, &grad, &sets));
        let d_x = for_input.then(
            || with_float!(grad.dtype(), T => self.input_gradient::<T>(grid, &grad, &sets, &sums)),
        );
        let shape = &self.sizes[usize::from(!by_sample)..2];
        let [d_bias, d_weight] = [0, 1].map(|kind| {
            let mut totals = vec![0.0; shape.iter().product()];
            for (at, sums) in (0..totals.len()).cycle().zip(&sums) {
                totals[at] += sums[kind];
            }
            Some(rounded(totals, shape, grad.dtype()))
        });
        [d_x, d_weight, d_bias]
    }

    /// For each cell, `Σ grad` and `Σ grad·z`, where `z` is the standardised input.
    fn gradient_sums<T: Real>(
        &self,
        grid: Grid,
        grad: &Tensor,
        sets: &[Standardizer],
    ) -> Vec<[f64; 2]> {
        let centers: Vec<T> =
            self.cells(grid).map(|(_, set)| T::from_f64(sets[set].center)).collect();
        let inputs = [values::<T>(grad), values(&self.x)];
        let mut sums = grid.sums(inputs, Some(&centers), |grad, x, c| [grad, grad * (x - c)]);
        if grid.rows == 0 {
            // Sets without values have no scale.
            return sums;
        }
        for ((_, set), [plain, weighted]) in self.cells(grid).zip(&mut sums) {
            *weighted = *weighted * sets[set].scale + *plain * sets[set].shift;
        }
        sums
    }

    /// With `h = grad·weight`: `scale·(h - mean(h) - z·mean(h·z))`, or `scale·h` for given statistics.
    fn input_gradient<T: Real>(
        &self,
        grid: Grid,
        grad: &Tensor,
        sets: &[Standardizer],
        sums: &[[f64; 2]],
    ) -> Tensor {
        let gain = |channel: usize, set: usize| sets[set].scale * self.weight[channel];
        if !self.measured {
            let cells = self.cells(grid).map(|(channel, set)| [0.0, gain(channel, set), 0.0]);
            return self.scaled::<T>(grid, grad, &by_kind(cells));
        }
        let weighted = self.cells(grid).zip(sums).map(|((channel, _), sums)| {
            sums.map(|sum| sum * self.weight[channel] / self.set_size() as f64)
        });
        let means = self.pooled(grid, weighted);
        let cells = by_kind(self.cells(grid).map(|(channel, set)| {
            let (Standardizer { center, scale, shift }, [level, slope]) = (sets[set], means[set]);
            [gain(channel, set), center, scale * scale * slope, scale * (level + shift * slope)]
        }));
        let (inputs, mut d_x) = ([values::<T>(grad), values(&self.x)], self.layout.stale(T::DTYPE));
        grid.map(d_x.data_mut(), inputs, &cells, |grad, x, [gain, center, slope, level]| {
            grad * gain - (x - center) * slope - level
        });
        self.layout.unpack(d_x)
    }
}

/// Turns `K` coefficients for each cell into `K` lists.
fn by_kind<T: Real, const K: usize>(cells: impl Iterator<Item = [f64; K]>) -> [Vec<T>; K] {
    let mut lists = [(); K].map(|()| Vec::with_capacity(cells.size_hint().0));
    for cell in cells {
        lists.iter_mut().zip(cell).for_each(|(list, value)| list.push(T::from_f64(value)));
    }
    lists
}
