//! Our own convolution: patches and a matrix product for each group, a few images at a time.

use super::Cuda;
use super::kernel::{Launch, blocks_for, source};
use crate::Tensor;
use crate::backend::{Gemm, Spare, added};
use crate::copy::{cat, row_major};
use crate::geometry::{Geometry, Window};

/// The most elements in the patches of the images that are taken together, unless one has more.
const MOST_PATCH_ELEMENTS: usize = 1 << 26;
pub(super) const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

fn permuted(x: &Tensor, axes: &[usize]) -> Tensor {
    x.view(x.layout.permuted(axes))
}

/// A signal as an image that is one pixel high.
pub(super) fn as_images(x: &Tensor) -> Tensor {
    if x.rank() == 3 { x.unmarked().unsqueeze(2) } else { x.unmarked() }
}

/// Joins channels-last pieces of a batch, and gives it the axes of a tensor of this rank.
#[track_caller]
fn joined(mut pieces: Vec<Tensor>, rank: usize) -> Tensor {
    let mut shape = pieces[0].layout.shape.clone();
    shape[0] = pieces.iter().map(|piece| piece.shape()[0]).sum();
    let all = match pieces.len() {
        1 => pieces.remove(0),
        _ => cat(&pieces.iter().collect::<Vec<_>>(), 0, &shape, pieces[0].dtype()),
    };
    let images = all.view(all.layout.unpermuted(&CHANNELS_LAST));
    if rank == 3 { images.squeeze(2) } else { images }
}

impl Geometry {
    /// The sizes that a kernel takes for the rows and the columns.
    pub(super) fn pairs(&self) -> [[usize; 2]; 6] {
        let Window { size, stride, padding, dilation } = self.window;
        [self.image, self.output_size(), size, stride, padding, dilation]
    }

    /// The elements of one group's patch.
    fn patch_length(&self) -> usize {
        self.window.taps() * self.group_channels().0
    }

    fn patches_in(&self, images: &Tensor) -> usize {
        images.shape()[0] * self.output_size().iter().product::<usize>()
    }

    /// The batch in at least one piece.
    fn pieces(&self, x: &Tensor) -> Vec<Tensor> {
        let each = self.output_size().iter().product::<usize>() * self.groups * self.patch_length();
        let (images, step) = (as_images(x), (MOST_PATCH_ELEMENTS / each.max(1)).max(1));
        if images.shape()[0] <= step { vec![images] } else { images.split(step, 0) }
    }

    /// `[groups, outputs of the group, patch]`.
    #[track_caller]
    fn weight_stack(&self, weight: &Tensor) -> Tensor {
        permuted(&as_images(weight), &CHANNELS_LAST).reshaped(&[
            self.groups,
            self.group_channels().1,
            self.patch_length(),
        ])
    }

    /// `[groups, patches, outputs of the group]`.
    #[track_caller]
    fn output_stack(&self, grad: &Tensor) -> Tensor {
        let shape = [self.patches_in(grad), self.groups, self.group_channels().1];
        permuted(&permuted(grad, &CHANNELS_LAST).reshaped(&shape), &[1, 0, 2])
    }
}

impl Cuda {
    #[track_caller]
    fn move_patches(
        &self,
        of: &Geometry,
        from: &Tensor,
        to: &Tensor,
        images: usize,
        is_adjoint: bool,
    ) {
        let window = of.window;
        let padded = (0..2).map(|axis| of.image[axis] + 2 * window.padding[axis]);
        let is_narrow = padded.chain(window.stride).chain([to.numel()]).all(|size| size < 1 << 31);
        let launch =
            Launch::new(source!("patches")).over(from.dtype()).define("ADJOINT", is_adjoint);
        let launch =
            launch.define_text("I", if is_narrow { "u32" } else { "u64" }).tensors([from, to]);
        let launch = launch
            .sizes([to.numel(), images, of.groups, of.group_channels().0])
            .sizes(of.pairs().into_iter().flatten());
        let strides = (0..4).map(|axis| if is_adjoint { 0 } else { from.layout.strides[axis] });
        self.start(launch.sizes(strides), blocks_for(to.numel()));
    }

    /// `[groups, patches, patch]`.
    #[track_caller]
    fn patches(&self, of: &Geometry, images: &Tensor) -> Tensor {
        let patches =
            self.stale(images.dtype(), &[of.groups, of.patches_in(images), of.patch_length()]);
        self.move_patches(of, images, &patches, images.shape()[0], false);
        patches
    }

    #[track_caller]
    pub(super) fn convolution(
        &self,
        of: &Geometry,
        x: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
    ) -> Tensor {
        let (weight, [height, width]) =
            (permuted(&of.weight_stack(weight), &[0, 2, 1]), of.output_size());
        let bias = bias.map(|bias| bias.reshaped(&[of.groups, 1, of.group_channels().1]));
        let mut pieces = Vec::new();
        for images in of.pieces(x) {
            let factors = [&self.patches(of, &images), &weight];
            let y = self.product(
                None,
                Gemm {
                    factors,
                    scale: 1.0,
                    bias: bias.as_ref(),
                    spare: Spare::Neither,
                    dtype: x.dtype(),
                },
            );
            pieces.push(permuted(&y, &[1, 0, 2]).reshaped(&[
                images.shape()[0],
                height,
                width,
                of.outputs,
            ]));
        }
        joined(pieces, x.rank())
    }

    pub(super) fn input_gradient(
        &self,
        of: &Geometry,
        grad: &Tensor,
        weight: &Tensor,
        spare: Spare,
    ) -> Tensor {
        // The copies of a pixel are summed before they are rounded.
        let (weight, dtype) = (of.weight_stack(weight), grad.dtype().computed());
        let piece = |grad: Tensor| {
            let patches = self.product(
                None,
                Gemm {
                    factors: [&of.output_stack(&grad), &weight],
                    scale: 1.0,
                    bias: None,
                    spare,
                    dtype,
                },
            );
            let images = self.stale(dtype, &[grad.shape()[0], of.image[0], of.image[1], of.inputs]);
            self.move_patches(of, &patches, &images, grad.shape()[0], true);
            images
        };
        joined(of.pieces(grad).into_iter().map(piece).collect(), grad.rank())
    }

    pub(super) fn added_to_weight(
        &self,
        total: Option<Tensor>,
        of: &Geometry,
        [grad, x]: [&Tensor; 2],
        scale: f64,
        spare: Spare,
    ) -> Tensor {
        let (mut sum, dtype) = (None, x.dtype().computed());
        for (grad, images) in of.pieces(grad).iter().zip(of.pieces(x)) {
            let factors =
                [&permuted(&of.output_stack(grad), &[0, 2, 1]), &self.patches(of, &images)];
            sum = Some(self.product(sum, Gemm { factors, scale, bias: None, spare, dtype }));
        }
        let [height, width] = of.window.size;
        let sum = sum.expect("there is a piece").reshaped(&[
            of.outputs,
            height,
            width,
            of.group_channels().0,
        ]);
        let sum = joined(vec![sum], x.rank());
        if total.is_some() { added(total, sum, 1.0) } else { row_major(&sum) }
    }
}
