//! A gradient that has not been multiplied out yet, so that the sink decides what to compute.

use std::borrow::Cow;
use std::sync::Arc;

use gradwright_tensor::Tensor;
use gradwright_tensor::internal::{
    Dims, Spare, add_outer, add_scaled, gradient_factors, scale_in_place, sum_to, widen,
};

/// How a gradient follows from two factors that hold their samples on the same axis.
pub(crate) trait Product: Send + Sync {
    /// Adds `scale` times the gradient to `total`, or starts it.
    fn add_to(&self, total: &mut Option<Tensor>, grad: &Tensor, input: &Tensor, scale: f64);

    /// A smaller tensor with the gradient's norm, if there is one.
    fn compact(&self, _grad: &Tensor, _input: &Tensor) -> Option<Tensor> {
        None
    }

    /// If it is a lookup of whole rows, whose numbers `input` holds: the row that takes nothing.
    fn as_row_lookup(&self) -> Option<Option<usize>> {
        None
    }
}

#[derive(Clone)]
pub(crate) enum Form {
    /// `grad` is the gradient.
    Whole,
    /// `grad` has yet to be summed over the axes along which the input was broadcast.
    Broadcast,
    /// The gradient is `gradᵀ · input`, summed over the leading axes.
    Outer { input: Tensor, spare: Spare },
    /// Any other product, such as a convolution's or an embedding's.
    Product { input: Tensor, product: Arc<dyn Product> },
}

/// One contribution to the gradient of one input.
#[derive(Clone)]
pub struct Factored {
    pub(crate) grad: Tensor,
    pub(crate) form: Form,
    /// The shape of the gradient.
    pub(crate) shape: Dims,
}

impl Factored {
    /// A gradient that is already computed.
    pub fn whole(grad: Tensor) -> Self {
        Self { shape: Dims::from_slice(grad.shape()), grad, form: Form::Whole }
    }

    /// As a sink gets it. Only factors that are still to be summed may be bf16, and with `by_sample`
    /// not even those: to weigh them would round, and so break a clipped sample's bound.
    #[inline]
    pub(crate) fn prepare_for_sink(&mut self, by_sample: bool) {
        match &mut self.form {
            Form::Outer { input, .. } | Form::Product { input, .. } if input.dtype().is_float() => {
                if [&self.grad, &*input].iter().any(|x| x.dtype().is_half()) {
                    [self.grad, *input] =
                        gradient_factors([&self.grad, input]).map(Cow::into_owned);
                    if by_sample {
                        [&mut self.grad, input].into_iter().for_each(widen);
                    }
                }
            }
            Form::Broadcast if !by_sample && self.grad.shape() != &self.shape[..] => {}
            _ => widen(&mut self.grad),
        }
    }

    /// Adds `scale` times the gradient to `total`, or starts it.
    pub fn add_to(self, total: &mut Option<Tensor>, scale: f64) {
        let mut grad = match self.form {
            Form::Whole => self.grad,
            Form::Broadcast if self.grad.shape() == &self.shape[..] => self.grad,
            Form::Broadcast => sum_to(&self.grad, &self.shape),
            Form::Outer { input, spare } => {
                return add_outer(total, [&self.grad, &input], scale, spare);
            }
            Form::Product { input, product } => {
                return product.add_to(total, &self.grad, &input, scale);
            }
        };
        match total {
            Some(total) => add_scaled(total, &grad, scale),
            None => {
                if scale != 1.0 {
                    scale_in_place(&mut grad, scale);
                }
                *total = Some(grad);
            }
        }
    }

    /// The gradient itself.
    pub fn into_tensor(self) -> Tensor {
        if matches!(self.form, Form::Whole | Form::Broadcast)
            && self.grad.shape().iter().eq(&self.shape)
        {
            return self.grad;
        }
        let mut total = None;
        self.add_to(&mut total, 1.0);
        total.expect("just added")
    }

    /// The number of elements in the factors.
    pub(crate) fn factor_size(&self) -> usize {
        match &self.form {
            Form::Outer { input, .. } | Form::Product { input, .. } => {
                self.grad.numel() + input.numel()
            }
            Form::Whole | Form::Broadcast => self.grad.numel(),
        }
    }

    /// Whether one sample's share comes from that sample's part of the factors alone.
    pub(crate) fn splits_along(&self, axis: usize) -> bool {
        match self.form {
            Form::Whole => false,
            Form::Broadcast => {
                let aligned = (axis + self.shape.len()).checked_sub(self.grad.rank());
                aligned.is_none_or(|axis| self.shape[axis] == 1)
            }
            Form::Outer { .. } | Form::Product { .. } => true,
        }
    }

    /// The share of one of the `count` samples along `axis`.
    pub(crate) fn sample(&self, axis: usize, count: usize, sample: usize) -> Self {
        let cut = |factor: &mut Tensor| {
            let rows = factor.shape()[axis] / count;
            *factor = factor.narrow(axis, sample * rows, rows);
        };
        let mut share = self.clone();
        cut(&mut share.grad);
        if let Form::Outer { input, .. } | Form::Product { input, .. } = &mut share.form {
            cut(input);
        }
        share
    }
}
