//! Each sample's gradient and its norm on a device, where no launch may be for one sample alone.

use std::ops::Range;

use gradwright_tensor::internal::{
    Dims, Measure, Readings, Spare, sum_to, times_matrices, times_slopes,
};
use gradwright_tensor::{DType, Device, Tensor, cat};

use crate::runtime::factored::{BySample, Factored, Form};

/// The share of its terms' size which rounding in `f32` can give a squared norm, whatever its true
/// value.
const ROUNDING_FLOOR: f64 = 1e-12;
/// The most elements of scratch for the samples that are taken together, unless one needs more.
const MOST_ELEMENTS: usize = 1 << 26;

/// The uses of one parameter, each with its sample axis.
pub(super) struct AtOnce<'a> {
    uses: &'a [(Factored, usize)],
    count: usize,
}

impl<'a> AtOnce<'a> {
    pub fn of(uses: &'a [(Factored, usize)], count: usize) -> Option<Self> {
        let fits = |(batch, _): &(Factored, usize)| {
            batch.grad.device() != Device::Cpu
                && batch.grad.numel() > 0
                && !batch.shape.contains(&0)
        };
        (count > 0 && !uses.is_empty() && uses.iter().all(fits)).then_some(Self { uses, count })
    }

    pub fn push_squared_norms(&self, squares: &mut Readings) {
        for samples in self.runs() {
            squares.push(&match self.uses {
                [only] => squared_norms(self.split(only, samples, true)),
                _ => Measure::Squares.of_each(&self.summed(samples), 1),
            });
        }
    }

    /// The gradients, stacked along a new axis 0.
    pub fn stacked(&self) -> Tensor {
        let mut runs: Vec<Tensor> = self.runs().map(|samples| self.summed(samples)).collect();
        if runs.len() == 1 { runs.remove(0) } else { cat(&runs, 0) }
    }

    /// The samples in as few runs as memory allows.
    fn runs(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let scratch = self.uses.iter().map(|(batch, _)| match &batch.form {
            Form::Product { product, .. } => product.scratch_size(&batch.grad) / self.count,
            _ => 0,
        });
        // One use alone is multiplied out only where that is smaller than its factors.
        let whole = if self.uses.len() > 1 { self.uses[0].0.shape.iter().product() } else { 0 };
        let (count, step) =
            (self.count, (MOST_ELEMENTS / scratch.fold(whole, usize::max).max(1)).max(1));
        (0..count).step_by(step).map(move |start| start..count.min(start + step))
    }

    /// The stacked gradients of some samples, with all uses added.
    fn summed(&self, samples: Range<usize>) -> Tensor {
        let shape = [&[samples.len()], &self.uses[0].0.shape[..]].concat();
        let each = self.uses.iter().map(|one| match self.split(one, samples.clone(), false) {
            BySample::Whole(grads) => grads.reshape(&shape),
            BySample::Outers(factors, spare) => multiplied(&factors, spare).reshape(&shape),
        });
        each.reduce(|sum, grads| sum + grads).expect("there is a use")
    }

    fn split(
        &self,
        (batch, axis): &(Factored, usize),
        samples: Range<usize>,
        only_for_norms: bool,
    ) -> BySample {
        let count = samples.len();
        let Factored { grad, form, shape } = batch.samples(*axis, self.count, samples);
        let grad = by_sample(&grad, *axis, count);
        match form {
            Form::Product { input, product } => match by_sample(&input, *axis, count) {
                input if only_for_norms => product.compact_by_sample(&grad, &input),
                input => product.by_sample(&grad, &input),
            },
            Form::Outer { input, spare } => {
                let rows = grad.numel() / count / grad.size(-1);
                let factors = [grad, by_sample(&input, *axis, count)];
                BySample::Outers(factors.map(|x| x.reshape([count, 1, rows, x.size(-1)])), spare)
            }
            Form::Broadcast | Form::Whole => {
                let ones = std::iter::repeat_n(1, grad.rank() - 1 - shape.len());
                let shape: Dims = [count].into_iter().chain(ones).chain(shape).collect();
                BySample::Whole(if grad.shape() == &shape[..] {
                    grad
                } else {
                    sum_to(&grad, &shape)
                })
            }
        }
    }
}

/// `x` with a new axis 0 for the `count` samples that lay along `axis`.
fn by_sample(x: &Tensor, axis: usize, count: usize) -> Tensor {
    let mut shape = Dims::from_slice(x.shape());
    shape[axis] /= count;
    shape.insert(axis, count);
    let order = [axis].into_iter().chain((0..shape.len()).filter(|&other| other != axis));
    x.unmarked().reshape(shape).permute(order.collect::<Vec<_>>())
}

/// Whether `‖δᵀx‖² = Σ (δδᵀ ⊙ xxᵀ)` is cheaper than forming `δᵀx`.
pub(super) fn is_thin(rows: usize, [outputs, inputs]: [usize; 2]) -> bool {
    rows == 1 || rows * (inputs + outputs) < inputs * outputs
}

fn multiplied([left, right]: &[Tensor; 2], spare: Spare) -> Tensor {
    times_matrices([&left.transpose(2, 3), right], spare)
}

/// A device cannot look before it chooses. So where rows nearly cancel this gives the floor, which
/// is too large and so still bounds the sample.
fn squared_norms(grads: BySample) -> Tensor {
    let (mut factors, spare) = match grads {
        BySample::Whole(grads) => return Measure::Squares.of_each(&grads, 1),
        BySample::Outers(factors, spare) => (factors, spare),
    };
    let (blocks, rows) = (factors[0].size(1), factors[0].size(2));
    if !is_thin(rows, factors.each_ref().map(|x| x.size(-1))) {
        return Measure::Squares.of_each(&multiplied(&factors, spare), 1);
    }
    if spare == Spare::Right {
        factors.reverse();
    }
    if blocks * rows == 1 {
        let [grad, other] = factors.map(|x| Measure::Squares.of_each(&x, 1));
        return times_slopes(&grad, &other);
    }
    let [grad, other] = factors.map(|x| {
        let x = x.to_dtype(DType::F64);
        x.matmul(&x.transpose(2, 3))
    });
    let terms = times_slopes(&grad, &other);
    terms.sum([1, 2, 3]).maximum(Measure::Magnitudes.of_each(&terms, 1) * ROUNDING_FLOOR)
}
