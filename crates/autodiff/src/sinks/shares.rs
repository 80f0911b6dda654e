//! One parameter's gradient, kept in factors from which any sample's share can be had.

use gradwright_tensor::internal::add_scaled;
use gradwright_tensor::internal::gram::gram;
use gradwright_tensor::{DType, Tensor};

use crate::runtime::factored::{Factored, Form};
use crate::runtime::samples::weigh_samples;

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

    /// Adds each sample's squared norm to `squares`. With `will_sum`, gradients that had to be
    /// multiplied out are kept for [`Self::into_weighted_sum`], if they are not much larger than
    /// their factors.
    pub fn add_squared_norms(&mut self, squares: &mut [f64], will_sum: bool) {
        let count = squares.len();
        if let Some(found) = self.squared_norms_from_factors(count) {
            return squares.iter_mut().zip(found).for_each(|(square, found)| *square += found);
        }
        let held: usize = self.batches.iter().map(|(batch, _)| batch.factor_size()).sum();
        let size = self.batches.first().map_or(0, |(batch, _)| batch.shape.iter().product());
        let keep = will_sum && size * count <= 2 * held;
        let mut kept = Vec::new();
        for (sample, square) in squares.iter_mut().enumerate() {
            let grad = self.sample(sample, count);
            *square += grad.as_ref().map_or(0.0, |grad| gram(&[grad])[0]);
            kept.extend(keep.then_some(grad));
        }
        if keep {
            *self = Self { batches: Vec::new(), samples: kept };
        }
    }

    /// `‖δᵀx‖² = Σ (δδᵀ ⊙ xxᵀ)`, where that is cheaper than forming `δᵀx`.
    fn squared_norms_from_factors(&self, count: usize) -> Option<Vec<f64>> {
        let ([(batch, axis)], []) = (&self.batches[..], &self.samples[..]) else { return None };
        if let Form::Product { .. } = batch.form {
            let square_of = |sample| match batch.sample(*axis, count, sample) {
                Factored { grad, form: Form::Product { input, product }, .. } => {
                    product.squared_norm(&grad, &input)
                }
                _ => None,
            };
            return (0..count).map(square_of).collect();
        }
        let (Form::Outer { input }, &[outputs, inputs]) = (&batch.form, &batch.shape[..]) else {
            return None;
        };
        let rows = input.numel().checked_div(inputs * count)?;
        if rows == 1 {
            let [grad, input] = [&batch.grad, input].map(|x| (x * x).sum(-1).to_vec::<f64>());
            let squares: Vec<f64> =
                grad.iter().zip(input).map(|(grad, input)| grad * input).collect();
            return squares.iter().all(|square| square.is_finite()).then_some(squares);
        }
        let square_of = |sample| {
            let [grad, input] = [(&batch.grad, outputs), (input, inputs)].map(|(x, width)| {
                let run = x.shape()[*axis] / count;
                let own = x.narrow(*axis, sample * run, run).reshape([rows, width]);
                let own = own.to_dtype(DType::F64);
                own.linear(&own, None)
            });
            // Rows that nearly cancel leave mostly rounding, and a norm too small would defeat clipping.
            let products = gram(&[&grad, &input]);
            let floor = CANCELLATION_LIMIT * (products[0] * products[3]).sqrt();
            Some(products[1]).filter(|square| square.is_finite() && *square >= floor)
        };
        (rows * (inputs + outputs) < inputs * outputs)
            .then(|| (0..count).map(square_of).collect())?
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
