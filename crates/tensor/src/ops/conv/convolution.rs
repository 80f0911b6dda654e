//! Convolution over one or two axes.

use super::{Sizes, positive};
use crate::Tensor;
use crate::geometry::{Geometry, Window};
use crate::precision::factors;

/// The options of a convolution over `N` axes, for [`Tensor::conv1d`] and [`Tensor::conv2d`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Convolution<const N: usize> {
    pub(super) stride: [usize; N],
    pub(super) padding: [usize; N],
    pub(super) dilation: [usize; N],
    pub(super) groups: usize,
}

impl<const N: usize> Default for Convolution<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const N: usize> Convolution<N> {
    /// Stride 1, no padding, dilation 1 and one group.
    pub fn new() -> Self {
        Self { stride: [1; N], padding: [0; N], dilation: [1; N], groups: 1 }
    }

    /// How far the window moves for each output.
    #[must_use]
    #[track_caller]
    pub fn stride(self, stride: impl Sizes<N>) -> Self {
        Self { stride: positive("stride", stride), ..self }
    }

    /// How many zeros are added on both sides of the input.
    #[must_use]
    pub fn padding(self, padding: impl Sizes<N>) -> Self {
        Self { padding: padding.per_axis(), ..self }
    }

    /// The distance between the inputs that a window reads.
    #[must_use]
    #[track_caller]
    pub fn dilation(self, dilation: impl Sizes<N>) -> Self {
        Self { dilation: positive("dilation", dilation), ..self }
    }

    /// Into how many groups the channels are cut. An output reads only its own group's inputs.
    #[must_use]
    #[track_caller]
    pub fn groups(self, groups: usize) -> Self {
        assert!(groups > 0, "groups: must be at least 1, not 0");
        Self { groups, ..self }
    }
}

impl Geometry {
    /// Checks the shapes of an input and a weight against each other.
    #[track_caller]
    pub fn new<const N: usize>(
        op: &str,
        x: &[usize],
        w: &[usize],
        options: Convolution<N>,
    ) -> Self {
        let Convolution { stride, padding, dilation, groups } = options;
        let axes = if N == 1 { "length" } else { "height, width" };
        assert!(x.len() == N + 2, "{op}: input {x:?} is not [batch, channels, {axes}]");
        assert!(
            w.len() == N + 2 && w[1].checked_mul(groups) == Some(x[1]) && !w[2..].contains(&0),
            "{op}: input {x:?} does not fit weight {w:?}, which is [out, in / groups, {axes}] \
             with groups = {groups}"
        );
        assert!(
            w[0].is_multiple_of(groups),
            "{op}: the outputs of weight {w:?} do not divide into {groups} groups"
        );
        let pair = |sizes: &[usize], height| [if N == 1 { height } else { sizes[0] }, sizes[N - 1]];
        let window = Window {
            size: pair(&w[2..], 1),
            stride: pair(&stride, 1),
            padding: pair(&padding, 0),
            dilation: pair(&dilation, 1),
        };
        let image = pair(&x[2..], 1);
        assert!(
            (0..2).all(|axis| window.positions(axis, image[axis]).is_some()),
            "{op}: input {x:?} with padding {padding:?} is smaller than the window of weight \
             {w:?} with dilation {dilation:?}"
        );
        Self { window, groups, inputs: x[1], outputs: w[0], image }
    }

    /// Checks the rest of the arguments. Returns the result, and whether it was already seen to
    /// have finite factors.
    #[track_caller]
    pub fn convolve(
        &self,
        op: &str,
        x: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
    ) -> (Tensor, bool) {
        x.expect_float(op);
        x.expect_alike(op, weight);
        if let Some(bias) = bias {
            x.expect_alike(op, bias);
            let (b, w) = (bias.shape(), weight.shape());
            assert!(b == [w[0]], "{op}: bias {b:?} does not fit weight {w:?}");
        }
        self.expect_room(x.dtype(), x.shape()[0]);
        let [images, kernel] = factors([x, weight]);
        let (y, is_checked) = x.backend().conv(self, &images, &kernel, bias);
        (y.derived_from(&[x, weight, bias.unwrap_or(weight)]), is_checked)
    }
}

impl Tensor {
    /// The cross-correlation of `[batch, in, length]` with a `weight` of
    /// `[out, in / groups, kernel]`, plus a `bias` of `[out]`.
    #[track_caller]
    pub fn conv1d(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: Convolution<1>,
    ) -> Tensor {
        let geometry = Geometry::new("conv1d", self.shape(), weight.shape(), options);
        geometry.convolve("conv1d", self, weight, bias).0
    }

    /// The cross-correlation of `[batch, in, height, width]` with a `weight` of
    /// `[out, in / groups, kernel height, kernel width]`, plus a `bias` of `[out]`.
    #[track_caller]
    pub fn conv2d(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: Convolution<2>,
    ) -> Tensor {
        let geometry = Geometry::new("conv2d", self.shape(), weight.shape(), options);
        geometry.convolve("conv2d", self, weight, bias).0
    }
}
