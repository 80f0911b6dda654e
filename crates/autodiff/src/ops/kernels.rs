//! The kernels that rules are written in and users have no op for, with twins of their own.
//!
//! With them the ops are closed under differentiation, so `grad!` nests to any depth.

use gradwright_tensor::internal::{self, Formula, Geometry, Spare};

use super::*;
use crate::recording::samples::SampleRule::Elementwise;
use crate::runtime::op::record_list;

pub(crate) trait Kernels {
    /// This gradient times `slopes`, and 0 wherever it is.
    fn times_slopes(&self, slopes: &Tensor) -> Tensor;
    /// Undoes a broadcast from `shape`.
    fn summed_to(&self, shape: &[usize]) -> Tensor;
    /// Adds each element where `gather` would read it from a tensor of `shape`.
    fn scattered(&self, axis: usize, index: &Tensor, shape: &[usize]) -> Tensor;
    /// This gradient times `formula` of the `kept` tensors.
    fn through(&self, formula: &Formula, kept: &[Tensor]) -> Tensor;
    /// The convolution of this input, with no bias.
    fn convolved(&self, of: &Geometry, weight: &Tensor) -> Tensor;
    /// From this gradient of a convolution, that of its input.
    fn to_conv_input(&self, of: &Geometry, weight: &Tensor) -> Tensor;
    /// The same for its weight.
    fn to_conv_weight(&self, of: &Geometry, x: &Tensor) -> Tensor;
}

impl Kernels for Tensor {
    #[inline]
    fn times_slopes(&self, slopes: &Tensor) -> Tensor {
        internal::times_slopes(self, slopes)
    }

    fn summed_to(&self, shape: &[usize]) -> Tensor {
        internal::sum_to(self, shape)
    }

    fn scattered(&self, axis: usize, index: &Tensor, shape: &[usize]) -> Tensor {
        internal::gather_gradient(self, axis, index, shape)
    }

    fn through(&self, formula: &Formula, kept: &[Tensor]) -> Tensor {
        formula.times(self, kept)
    }

    fn convolved(&self, of: &Geometry, weight: &Tensor) -> Tensor {
        of.convolve("conv", self, weight, None).0
    }

    fn to_conv_input(&self, of: &Geometry, weight: &Tensor) -> Tensor {
        of.input_gradient(self, weight, Spare::Left)
    }

    fn to_conv_weight(&self, of: &Geometry, x: &Tensor) -> Tensor {
        let mut total = None;
        of.add_weight_gradient(&mut total, [self, x], 1.0, Spare::Left);
        total.expect("just added")
    }
}

/// Records `y` as the product of two tensors. Each is kept only if the other needs a gradient.
#[track_caller]
pub(super) fn record_product(
    name: &'static str,
    inputs: [Argument<'_>; 2],
    y: Tensor,
) -> (Tensor, Op) {
    let [a, b] = inputs.map(Argument::get);
    let slopes = [kept_for(a, b), kept_for(b, a)];
    record(name, inputs, y, Elementwise, move |to, sides| {
        for (side, slopes) in sides.into_iter().zip(&slopes) {
            let Some(slopes) = slopes else { continue };
            to.give_broadcast(side, rule!(|grad| grad.times_slopes(slopes)));
        }
    })
}

#[twins]
impl Twins<'_> {
    pub(crate) fn times_slopes(self, slopes: &Tensor) -> (Tensor, Op) {
        record_product("times_slopes", inputs![self, slopes], self.0.times_slopes(slopes))
    }

    pub(crate) fn summed_to(self, shape: &[usize]) -> (Tensor, Op) {
        record("summed_to", inputs![self], self.0.summed_to(shape), SampleRule::MIXED, |to, [x]| {
            let shape = to.shape(x);
            to.give(x, rule!(|grad| grad.expand(shape)));
        })
    }

    pub(crate) fn scattered(self, axis: usize, index: &Tensor, shape: &[usize]) -> (Tensor, Op) {
        let (y, index) = (self.0.scattered(axis, index, shape), index.unmarked());
        record("scattered", inputs![self], y, SampleRule::Axis(&beside(axis)), move |to, [x]| {
            to.give(x, rule!(|grad| grad.gather(axis, &index)));
        })
    }

    pub(crate) fn through(self, formula: &Formula, kept: &[Tensor]) -> (Tensor, Op) {
        let (y, formula, count) = (self.0.through(formula, kept), formula.clone(), kept.len());
        let mut arguments = Argument::items(2, kept);
        arguments.push(Argument::new(0, self.0));
        let all: Vec<Tensor> = kept.iter().chain([self.0]).cloned().collect();
        record_list("formula", &arguments, y, Elementwise, move |to| {
            for (at, input) in to.all().enumerate() {
                if to.needs(input) {
                    let (slope, read) = match at == count {
                        true => (formula.clone(), &all[..count]),
                        false => (formula.partial(at, count), &all[..]),
                    };
                    to.give_broadcast(input, rule!(|grad| grad.through(&slope, read)));
                }
            }
        })
    }

    pub(crate) fn convolved(self, of: &Geometry, weight: &Tensor) -> (Tensor, Op) {
        let (y, of, x, w) = (self.0.convolved(of, weight), *of, self.0.clone(), weight.clone());
        record("conv", inputs![self, weight], y, SampleRule::Leading, move |to, [input, weight]| {
            to.give(input, rule!(|grad| grad.to_conv_input(&of, &w)));
            to.give(weight, rule!(|grad| grad.to_conv_weight(&of, &x)));
        })
    }

    pub(crate) fn to_conv_input(self, of: &Geometry, weight: &Tensor) -> (Tensor, Op) {
        let (y, of, g, w) = (self.0.to_conv_input(of, weight), *of, self.0.clone(), weight.clone());
        record(
            "to_conv_input",
            inputs![self, weight],
            y,
            SampleRule::Leading,
            move |to, [output, weight]| {
                to.give(output, rule!(|grad| grad.convolved(&of, &w)));
                to.give(weight, rule!(|grad| g.to_conv_weight(&of, grad)));
            },
        )
    }

    pub(crate) fn to_conv_weight(self, of: &Geometry, x: &Tensor) -> (Tensor, Op) {
        let (y, of, g, images) = (self.0.to_conv_weight(of, x), *of, self.0.clone(), x.clone());
        record(
            "to_conv_weight",
            inputs![self, x],
            y,
            SampleRule::MIXED,
            move |to, [output, input]| {
                to.give(output, rule!(|grad| images.convolved(&of, grad)));
                to.give(input, rule!(|grad| g.to_conv_input(&of, grad)));
            },
        )
    }
}
