//! The transposed convolution, which is the gradient of a convolution's input.

use super::{Convolution, Sizes};
use crate::Tensor;
use crate::backend::Spare;
use crate::geometry::Geometry;
use crate::layout::Layout;
use crate::precision::{factors, into_dtype};

const OP: &str = "conv_transpose2d";

impl Geometry {
    /// The convolution whose output has the shape `x`, after a check of all sizes.
    #[track_caller]
    pub fn transposed(
        x: &[usize],
        w: &[usize],
        options: Convolution<2>,
        extra: [usize; 2],
    ) -> Self {
        let Convolution { stride, padding, dilation, groups } = options;
        assert!(
            x.len() == 4 && !x[2..].contains(&0),
            "{OP}: input {x:?} is not [batch, channels, height, width] with a pixel"
        );
        assert!(
            w.len() == 4 && w[0] == x[1] && w[0].is_multiple_of(groups) && !w[2..].contains(&0),
            "{OP}: input {x:?} does not fit weight {w:?}, which is [in, out / groups, height, \
             width] with groups = {groups}"
        );
        assert!(
            extra[0] < stride[0] && extra[1] < stride[1],
            "{OP}: output_padding {extra:?} must be less than the stride {stride:?}"
        );
        let [height, width] = [0, 1].map(|axis| {
            let moves = (x[2 + axis] - 1).saturating_mul(stride[axis]);
            let span = (w[2 + axis] - 1).saturating_mul(dilation[axis]);
            let whole = moves.saturating_add(span).saturating_add(extra[axis] + 1);
            whole.saturating_sub(padding[axis].saturating_mul(2))
        });
        assert!(
            height > 0 && width > 0,
            "{OP}: padding {padding:?} leaves no output of input {x:?} and weight {w:?}"
        );
        let output = [x[0], w[1].saturating_mul(groups), height, width];
        Layout::expect_countable(&output);
        Self::new(OP, &output, w, options)
    }

    /// Checks the rest of the arguments, and gives the result of [`Tensor::conv_transpose2d`].
    #[track_caller]
    pub fn spread(&self, x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Tensor {
        x.expect_float(OP);
        x.expect_alike(OP, weight);
        if let Some(bias) = bias {
            x.expect_alike(OP, bias);
            let (b, outputs) = (bias.shape(), self.inputs);
            assert!(b == [outputs], "{OP}: bias {b:?} does not fit {outputs} output channels");
        }
        let output = [x.shape()[0], self.inputs, self.image[0], self.image[1]];
        crate::room::expect_room(x.dtype(), &Layout::row_major(&output));
        let [images, kernel] = factors([x, weight]);
        let mut y = x.backend().conv_input_grad(self, &images, &kernel, Spare::Neither);
        if let Some(bias) = bias {
            y += bias.reshaped(&[self.inputs, 1, 1]);
        }
        into_dtype(y, images.dtype()).derived_from(&[x, weight, bias.unwrap_or(weight)])
    }
}

impl Tensor {
    /// The transposed convolution of `[batch, in, height, width]` with a `weight` of
    /// `[in, out / groups, kernel height, kernel width]`, plus a `bias` of `[out]`. The padding is
    /// cut from the result, and `output_padding`, which is less than the stride, lengthens its end.
    #[track_caller]
    pub fn conv_transpose2d(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: Convolution<2>,
        output_padding: impl Sizes<2>,
    ) -> Tensor {
        Geometry::transposed(self.shape(), weight.shape(), options, output_padding.per_axis())
            .spread(self, weight, bias)
    }
}
