//! Convolution and pooling. Results are channels-last under NCHW shapes.
//!
//! A tensor of rank 3 is a batch of images one pixel high.

mod chunks;
mod depthwise;
mod direct;
mod images;
mod pool;
mod winograd;

use images::{as_images, with_rank};
use winograd::Winograd;

use super::finite::{all_finite, had_finite_factors};
use crate::Tensor;
use crate::copy::packed_as;
use crate::dtype::with_float;
use crate::geometry::Geometry;

impl Geometry {
    /// Whether `x` and `weight` are sure to be finite. It reads them or their fresh result `y`,
    /// whichever is less.
    pub(crate) fn had_finite_factors(&self, x: &Tensor, weight: &Tensor, y: &Tensor) -> bool {
        // A cache line for each pixel.
        let read_of_result = y.numel() / self.outputs.max(1) * 16;
        if self.groups == 1 && read_of_result < x.numel() + weight.numel() {
            had_finite_factors(y, y.numel(), self.outputs)
        } else {
            all_finite(x) && all_finite(weight)
        }
    }

    /// The result, and whether it was already seen to have finite factors.
    #[track_caller]
    pub(crate) fn forward(
        &self,
        x: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
    ) -> (Tensor, bool) {
        let (images, weight) = (as_images(x), packed_as(weight, x.dtype()));
        let bias = bias.map(|bias| packed_as(bias, x.dtype()));
        if let Some(plan) = Winograd::plan(self, x.dtype(), x.shape()[0], false) {
            let y = plan.forward(x, weight.data(), bias.as_ref().map(Tensor::data));
            // It would spread a NaN or an infinity over a whole tile of outputs.
            if had_finite_factors(&y, y.numel(), self.outputs) {
                return (y, true);
            }
        }
        let (out, is_checked) = with_float!(x.dtype(), T => {
            let bias = bias.as_ref().map(|bias| &bias.data::<T>()[..self.outputs]);
            match depthwise::applies(self) {
                true => depthwise::apply::<T>(self, false, &images, weight.data(), bias),
                false => (direct::forward(self, &images, weight.data(), bias), false),
            }
        });
        (with_rank(out, x.rank()), is_checked)
    }

    /// The gradient of the input, from that of the output, for a batch of any size.
    pub(super) fn backward(&self, grad: &Tensor, weight: &Tensor) -> Tensor {
        let (images, weight) = (as_images(grad), packed_as(weight, grad.dtype()));
        if let Some(plan) = Winograd::plan(self, grad.dtype(), grad.shape()[0], true) {
            return plan.forward(grad, weight.data(), None);
        }
        let out = with_float!(grad.dtype(), T => match depthwise::applies(self) {
            true => depthwise::apply::<T>(self, true, &images, weight.data(), None).0,
            false => direct::input_gradient(self, &images, weight.data::<T>()),
        });
        with_rank(out, grad.rank())
    }

    /// `total` plus `scale` times the gradient of the weight.
    pub(super) fn added_to_weight(
        &self,
        total: Option<Tensor>,
        grad: &Tensor,
        x: &Tensor,
        scale: f64,
    ) -> Tensor {
        let accumulate = total.is_some();
        let mut total = total.unwrap_or_else(|| {
            let [height, width] = self.window.size;
            let shape = [self.outputs, self.group_channels().0, height, width];
            with_rank(Tensor::stale(x.dtype(), &shape), x.rank())
        });
        if !total.layout.is_row_major() {
            total = Tensor { tag: total.tag, ..packed_as(&total, x.dtype()) };
        }
        total.make_writable();
        if let Some(plan) = Winograd::plan(self, x.dtype(), x.shape()[0], false) {
            plan.weight_gradient(grad, x, total.data_mut(), scale, accumulate);
            return total;
        }
        let (grad, x) = (as_images(grad), as_images(x));
        with_float!(x.dtype(), T => {
            let add = match depthwise::applies(self) {
                true => depthwise::weight_gradient,
                false => direct::weight_gradient,
            };
            add(self, &grad, &x, total.data_mut::<T>(), scale, accumulate);
        });
        total
    }
}
