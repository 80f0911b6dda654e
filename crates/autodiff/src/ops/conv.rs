//! Rules for convolution and pooling.

use std::sync::Arc;

use gradwright_tensor::internal::{Call, Geometry, Spare, factors};
use gradwright_tensor::{Convolution, Pooling, Sizes};

use super::fused::{FusedOp, record_fused};
use super::kernels::Kernels;
use super::matmul::Factors;
use super::*;
use crate::runtime::factored::{BySample, Form, Product};

/// A pooling treats each channel of each image alone.
const POOLED: SampleRule<'static> = SampleRule::Axis(&|_, axis| (axis < 2).then_some(axis));

/// A convolution, and how its gradients must be multiplied.
struct Convolved(Geometry, Spare);

impl Product for Convolved {
    fn add_to(&self, total: &mut Option<Tensor>, grad: &Tensor, input: &Tensor, scale: f64) {
        self.0.add_weight_gradient(total, [grad, input], scale, self.1);
    }

    fn by_sample(&self, grad: &Tensor, input: &Tensor) -> BySample {
        BySample::Outers(self.0.outers_by_sample([grad, input]), self.1)
    }

    fn scratch_size(&self, grad: &Tensor) -> usize {
        grad.numel() + self.0.patch_elements(grad.size(0))
    }
}

#[track_caller]
fn convolved(name: &'static str, inputs: [Argument<'_>; 3], geometry: Geometry) -> (Tensor, Op) {
    let [x, weight] = factors([inputs[0].get(), inputs[1].get()]);
    let (x, weight) = (&*x, &*weight);
    let (y, is_checked) = geometry.convolve(name, x, weight, inputs[2].tensor);
    let factors =
        Factors { are_finite: is_checked || geometry.shows_finite_factors(x, weight, &y) };
    let product = Arc::new(Convolved(geometry, factors.spare(Spare::Left)));
    let channels_last: &[usize] = if x.rank() == 3 { &[0, 2, 1] } else { &[0, 2, 3, 1] };
    let (x, w) = (kept_for(weight, x), kept_for(x, weight));
    let images = SampleRule::Axis(&|input, axis| (input == 0 && axis == 0).then_some(0));
    record(name, inputs, y, images, move |to, [input, weight, bias]| {
        let &Convolved(ref of, spare) = &*product;
        if let Some(w) = &w {
            to.give_stacked(
                input,
                rule!(|grad| of.input_gradient(grad, w, spare), as grad.to_conv_input(of, w)),
            );
        }
        if let Some(x) = &x {
            let form = || Form::Product { input: x.clone(), product: product.clone() };
            to.give_factored(
                weight,
                rule!(|grad| (grad.clone(), form()), as grad.to_conv_weight(of, x)),
            );
        }
        to.give_broadcast(bias, rule!(|grad| grad.permute(channels_last)));
    })
}

/// The weight's gradient of a transposed convolution, whose input plays the part of a gradient.
struct Transposed(Geometry);

impl Product for Transposed {
    fn add_to(&self, total: &mut Option<Tensor>, grad: &Tensor, input: &Tensor, scale: f64) {
        self.0.add_weight_gradient(total, [input, grad], scale, Spare::Right);
    }

    fn by_sample(&self, grad: &Tensor, input: &Tensor) -> BySample {
        BySample::Outers(self.0.outers_by_sample([input, grad]), Spare::Right)
    }

    fn scratch_size(&self, grad: &Tensor) -> usize {
        grad.numel() + self.0.patch_elements(grad.size(0))
    }
}

#[twins]
impl Twins<'_> {
    /// The weight's gradient goes to the sink as two factors: the output's gradient and the input.
    pub fn conv1d(
        self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: Convolution<1>,
    ) -> (Tensor, Op) {
        let geometry = Geometry::new("conv1d", self.0.shape(), weight.shape(), options);
        convolved("conv1d", inputs![self, weight, bias], geometry)
    }

    /// The weight's gradient goes to the sink as two factors: the output's gradient and the input.
    pub fn conv2d(
        self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: Convolution<2>,
    ) -> (Tensor, Op) {
        let geometry = Geometry::new("conv2d", self.0.shape(), weight.shape(), options);
        convolved("conv2d", inputs![self, weight, bias], geometry)
    }

    /// The input gets the convolution of the gradient. The weight's goes to the sink as two factors.
    pub fn conv_transpose2d(
        self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: Convolution<2>,
        output_padding: impl Sizes<2>,
    ) -> (Tensor, Op) {
        let extra = output_padding.per_axis();
        let of = Geometry::transposed(self.0.shape(), weight.shape(), options, extra);
        let [x, w] = factors([self.0, weight]);
        let y = of.spread(&x, &w, bias);
        let (x, w) = (kept_for(&w, &x), kept_for(&x, &w));
        let images = SampleRule::Axis(&|input, axis| (input == 0 && axis == 0).then_some(0));
        let inputs = inputs![self, weight, bias];
        record("conv_transpose2d", inputs, y, images, move |to, [input, weight, bias]| {
            if let Some(w) = &w {
                to.give_stacked(input, rule!(|grad| grad.convolved(&of, w)));
            }
            if let Some(x) = &x {
                let form = || Form::Product { input: x.clone(), product: Arc::new(Transposed(of)) };
                to.give_factored(
                    weight,
                    rule!(|grad| (grad.clone(), form()), as x.to_conv_weight(&of, grad)),
                );
            }
            to.give_broadcast(bias, rule!(|grad| grad.permute([0, 2, 3, 1])));
        })
    }

    /// A window's first maximum, in row-major order, takes its gradient.
    pub fn max_pool2d(self, pooling: Pooling) -> (Tensor, FusedOp) {
        record_fused(&Call::max_pool2d(self.0, pooling), &inputs![self], POOLED)
    }

    /// Shares each output's gradient equally over its window.
    pub fn avg_pool2d(self, pooling: Pooling) -> (Tensor, FusedOp) {
        record_fused(&Call::avg_pool2d(self.0, pooling), &inputs![self], POOLED)
    }

    /// Shares each output's gradient equally over its region.
    pub fn adaptive_avg_pool2d(self, output_size: impl Sizes<2>) -> (Tensor, FusedOp) {
        record_fused(
            &Call::adaptive_avg_pool2d(self.0, output_size.per_axis()),
            &inputs![self],
            POOLED,
        )
    }
}
