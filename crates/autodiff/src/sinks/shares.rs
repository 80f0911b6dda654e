//! One parameter's gradient, kept in factors from which any sample's share can be had.

use gradwright_tensor::internal::{Measure, Readings, Spare, add_scaled};
use gradwright_tensor::{DType, Device, Tensor};

use super::at_once::{AtOnce, is_thin};
use crate::recording::samples::weigh_samples;
use crate::runtime::factored::{Factored, Form};

/// Below this share of its terms' size, a squared norm from the factors is not trusted.
const CANCELLATION_LIMIT: f64 = 1e-8;

/// Everything that one sweep gave one parameter.
#[derive(Clone, Default)]
pub(super) struct Shares {
    /// Factors over the whole batch, each with its sample axis.
    batches: Vec<(Factored, usize)>,
    /// What is already multiplied out, by sample. Empty if there is nothing.
    samples: Vec<Option<Tensor>>,
}

impl Shares {
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty() && self.samples.is_empty()
    }

    pub fn add_batch(&mut self, grad: Factored, axis: usize) {
        self.batches.push((grad, axis));
    }

    pub fn add_sample(&mut self, sample: usize, count: usize, grad: Factored) {
        self.samples.resize(count, None);
        grad.add_to(&mut self.samples[sample], 1.0);
    }

    /// One sample's gradient, with all uses of the parameter added.
    pub fn sample(&self, sample: usize, count: usize) -> Option<Tensor> {
        let mut total = self.samples.get(sample).cloned().flatten();
        for (batch, axis) in &self.batches {
            batch.sample(*axis, count, sample).add_to(&mut total, 1.0);
        }
        total
    }

    /// A way to treat all `count` samples in the same launches, for factors on a device.
    pub fn at_once(&self, count: usize) -> Option<AtOnce<'_>> {
        AtOnce::of(&self.batches, count).filter(|_| self.samples.is_empty())
    }

    /// Adds each of the `count` samples' squared norms to `squares`. With `will_sum`, gradients that
    /// had to be multiplied out are kept for [`Self::into_weighted_sum`], if they are not much larger
    /// than their factors.
    pub fn push_squared_norms(&mut self, squares: &mut Readings, count: usize, will_sum: bool) {
        if let Some(at_once) = self.at_once(count) {
            return at_once.push_squared_norms(squares);
        }
        if let ([(batch, axis)], [], 1..) = (&self.batches[..], &self.samples[..], count)
            && push_from_factors(squares, batch, *axis, count)
        {
            return;
        }
        let held: usize = self.batches.iter().map(|(batch, _)| batch.factor_size()).sum();
        let size = self.batches.first().map_or(0, |(batch, _)| batch.shape.iter().product());
        let keep = will_sum && size * count <= 2 * held;
        let mut kept = Vec::new();
        for sample in 0..count {
            let grad = self.sample(sample, count);
            match &grad {
                Some(grad) => squares.push_measure(Measure::Squares, grad),
                None => squares.extend([0.0]),
            }
            kept.extend(keep.then_some(grad));
        }
        if keep {
            *self = Self { batches: Vec::new(), samples: kept };
        }
    }

    /// The sum over samples of `weights[sample]` times its gradient: one product for each use.
    pub fn into_weighted_sum(self, weights: &[f64]) -> impl Iterator<Item = Factored> {
        let mut total: Option<Tensor> = None;
        for (grad, &weight) in self.samples.into_iter().zip(weights) {
            match (grad, &mut total) {
                (Some(grad), Some(total)) => add_scaled(total, &grad, weight),
                (Some(grad), None) => total = Some(grad * weight),
                (None, _) => {}
            }
        }
        let batches = self.batches.into_iter().map(|(batch, axis)| Factored {
            grad: weigh_samples(&batch.grad, axis, weights),
            ..batch
        });
        batches.chain(total.map(Factored::whole))
    }
}

/// Adds the squared norm of each entry of axis 0.
pub(super) fn push_rows(squares: &mut Readings, stacked: &Tensor) {
    match stacked.device() {
        Device::Cpu => {
            stacked.unbind(0).iter().for_each(|row| squares.push_measure(Measure::Squares, row))
        }
        _ => squares.push(&Measure::Squares.of_each(stacked, 1)),
    }
}

/// Adds each sample's squared norm without a product for each, if there is a way on the host.
fn push_from_factors(squares: &mut Readings, batch: &Factored, axis: usize, count: usize) -> bool {
    match &batch.form {
        _ if batch.grad.device() != Device::Cpu => return false,
        Form::Product { .. } => {
            for sample in 0..count {
                let Factored { grad, form: Form::Product { input, product }, .. } =
                    batch.sample(axis, count, sample)
                else {
                    unreachable!("a share has the form of the whole")
                };
                // It is the same for every sample whether there is one.
                let Some(compact) = product.compact(&grad, &input) else { return false };
                squares.push_measure(Measure::Squares, &compact);
            }
        }
        Form::Outer { input, spare: Spare::Neither } => {
            let Some(found) = outer_squares([&batch.grad, input], axis, count) else {
                return false;
            };
            squares.extend(found);
        }
        _ => return false,
    }
    true
}

/// `Σ (δδᵀ ⊙ xxᵀ)` for each sample, where it is cheaper and can be trusted.
fn outer_squares(
    factors @ [grad, input]: [&Tensor; 2],
    axis: usize,
    count: usize,
) -> Option<Vec<f64>> {
    let widths = factors.map(|x| x.size(-1));
    let rows = input.numel().checked_div(widths[1] * count)?;
    if rows == 1 {
        let [grad, input] = [grad, input].map(|x| (x * x).sum(-1).to_vec::<f64>());
        let squares: Vec<f64> = grad.iter().zip(input).map(|(grad, input)| grad * input).collect();
        return squares.iter().all(|square| square.is_finite()).then_some(squares);
    }
    let square_of = |sample| {
        let mut products = Readings::default();
        let grams = factors.map(|x| {
            let run = x.shape()[axis] / count;
            let own =
                x.narrow(axis, sample * run, run).reshape([rows, x.size(-1)]).to_dtype(DType::F64);
            own.linear(&own, None)
        });
        products.push_gram(&grams.each_ref());
        // Rows that nearly cancel leave mostly rounding, and a norm too small would defeat clipping.
        let products = products.read();
        let floor = CANCELLATION_LIMIT * (products[0] * products[3]).sqrt();
        Some(products[1]).filter(|square| square.is_finite() && *square >= floor)
    };
    is_thin(rows, widths).then(|| (0..count).map(square_of).collect())?
}
