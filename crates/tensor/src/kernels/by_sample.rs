//! The gradients of convolutions and lookups for each sample, in launches that take all samples.
//! Every tensor here has one entry of its axis 0 for each.

use crate::backend::Slices;
use crate::copy::{cat, filled_on};
use crate::geometry::Geometry;
use crate::shape::Dims;
use crate::{DType, Tensor};

impl Geometry {
    /// The elements in the patches of so many images.
    pub fn patch_elements(&self, images: usize) -> usize {
        images * self.output_size().iter().product::<usize>() * self.inputs * self.window.taps()
    }

    /// From the output's gradient and the input, two factors `[samples, groups, rows, columns]` whose
    /// outer products are the weight's gradient.
    pub fn outers_by_sample(&self, [grad, x]: [&Tensor; 2]) -> [Tensor; 2] {
        let (&[samples, images, ..], [height, width]) = (x.shape(), self.output_size()) else {
            unreachable!("it has samples and images")
        };
        let ((inputs, outputs), window) = (self.group_channels(), self.window);
        let grad = grad.reshaped(&[samples, images, self.groups, outputs, height, width]);
        let grad = grad.view(grad.layout.permuted(&[0, 2, 1, 4, 5, 3]));

        let x =
            self.padded(x.reshaped(&[samples, images, self.inputs, self.image[0], self.image[1]]));
        let &[sample, image, channel, down, across] = &x.layout.strides[..] else {
            unreachable!("it has five axes")
        };
        let axes = [
            (samples, sample),
            (self.groups, inputs * channel),
            (images, image),
            (height, window.stride[0].min(x.shape()[3]) * down),
            (width, window.stride[1].min(x.shape()[4]) * across),
            (inputs, channel),
            (window.size[0], window.dilation[0].min(x.shape()[3]) * down),
            (window.size[1], window.dilation[1].min(x.shape()[4]) * across),
        ];
        let mut windows = x.layout.clone();
        windows.shape = axes.iter().map(|(size, _)| *size).collect();
        windows.strides = axes.iter().map(|(_, stride)| *stride).collect();
        let rows = images * height * width;
        [(grad, outputs), (x.view(windows), inputs * window.taps())]
            .map(|(x, columns)| x.reshaped(&[samples, self.groups, rows, columns]))
    }

    /// `x` with zeros around its last two axes.
    fn padded(&self, x: Tensor) -> Tensor {
        let [above, beside] = self.window.padding;
        if above + beside == 0 {
            return x;
        }
        let mut shape = Dims::from_slice(x.shape());
        (shape[3], shape[4]) = (shape[3] + 2 * above, shape[4] + 2 * beside);
        let mut padded = filled_on(x.device(), &shape, 0.0, x.dtype());
        let inside =
            padded.layout.narrowed(3, above, self.image[0]).narrowed(4, beside, self.image[1]);
        let whole = std::mem::replace(&mut padded.layout, inside);
        x.backend().copy(&mut padded, &x);
        padded.layout = whole;
        padded
    }
}

/// For each sample, a table of `shape` to which its slices of `source` were added, as `[samples,
/// before the axis, along it, after it]`. If it `may_renumber`, a table is no longer than the slices.
pub fn slices_by_sample(
    shape: &[usize],
    Slices { axis, index, skipped }: Slices<'_>,
    source: &Tensor,
    may_renumber: bool,
) -> Tensor {
    let (samples, backend) = (source.shape()[0], source.backend());
    let length = index.numel() / samples;
    let [before, after] = [&shape[..axis], &shape[axis + 1..]].map(|sizes| sizes.iter().product());
    let mut table = [samples, before, shape[axis], after];
    let all = [samples, before, length, after];
    let spread = |x: &Tensor| x.view(x.layout.broadcast(&all).expect("its other sizes are 1"));
    let mut index = index.reshaped(&[samples, 1, length, 1]).on(source.device()).into_owned();
    let mut source = source.reshaped(&all);
    if let Some(skipped) = skipped {
        source = source.masked_fill(&index.eq(skipped), 0);
    }
    if may_renumber && length < shape[axis] {
        let (sorted, order) = backend.sort(&index, length, 2, false);
        source = backend.gather(&source, 2, &spread(&order));
        (index, table[2]) = (ranks(&sorted), length);
    }
    backend.scatter_add(None, &table, 2, &spread(&index), &source)
}

/// For values that are sorted along axis 2, how many distinct ones are smaller than each.
fn ranks(sorted: &Tensor) -> Tensor {
    let part = |start, length| sorted.view(sorted.layout.narrowed(2, start, length));
    let previous = [&part(0, 1), &part(0, sorted.shape()[2] - 1)];
    sorted.backend().scan(&sorted.ne(cat(&previous, 2, sorted.shape(), DType::I64)), 2)
}
