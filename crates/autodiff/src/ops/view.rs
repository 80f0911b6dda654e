//! Rules for ops that rearrange a tensor.

use gradwright_tensor::internal::{Dims, resolve_axes, resolve_axis};
use gradwright_tensor::{Axes, Axis, Shape, Tensor};

use super::Twins;
use crate::runtime::op::{Op, record};
use crate::runtime::samples::SampleRule;

/// Records `y` as `x` under another shape.
#[track_caller]
pub(super) fn reshaped(name: &'static str, x: &Tensor, y: Tensor) -> (Tensor, Op<()>) {
    record(name, &[x], y, SampleRule::Reshape, (), |(), to| {
        let shape = to.shape(0);
        to.give(0, |grad| grad.reshape(shape));
    })
}

#[track_caller]
fn permuted(name: &'static str, x: &Tensor, axes: &[usize]) -> (Tensor, Op<Dims>) {
    let y = x.permute(axes);
    let mut inverse = Dims::from_slice(axes);
    axes.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
    let moved = |_, axis: usize| Some(inverse[axis]);
    record(name, &[x], y, SampleRule::Axis(&moved), inverse.clone(), |inverse, to| {
        to.give(0, |grad| grad.permute(&inverse[..]));
    })
}

/// Where the other axes go when one is dropped.
fn without(dropped: usize) -> impl Fn(usize, usize) -> Option<usize> {
    move |_, axis| (axis != dropped).then(|| axis - usize::from(axis > dropped))
}

/// Zeros shaped like `like`, but for `length` along `axis`. They take no memory.
pub(super) fn zeros_along(like: &Tensor, axis: usize, length: usize) -> Tensor {
    let mut shape = Dims::from_slice(like.shape());
    shape[axis] = length;
    Tensor::full([], 0.0, like.dtype()).expand(shape)
}

impl Twins<'_> {
    /// Reshapes the gradient back.
    #[track_caller]
    pub fn __graph_reshape(self, shape: impl Shape) -> (Tensor, Op<()>) {
        reshaped("reshape", self.0, self.0.reshape(shape))
    }

    /// Reshapes the gradient back.
    #[track_caller]
    pub fn __graph_flatten(self, from_axis: impl Axis) -> (Tensor, Op<()>) {
        reshaped("flatten", self.0, self.0.flatten(from_axis))
    }

    /// Puts the axis back into the gradient.
    #[track_caller]
    pub fn __graph_squeeze(self, axis: impl Axis) -> (Tensor, Op<usize>) {
        let (x, y) = (self.0, self.0.squeeze(axis));
        let axis = resolve_axis("squeeze", axis, x.shape());
        record("squeeze", &[x], y, SampleRule::Axis(&without(axis)), axis, |&axis, to| {
            to.give(0, |grad| grad.unsqueeze(axis));
        })
    }

    /// Takes the axis out of the gradient.
    #[track_caller]
    pub fn __graph_unsqueeze(self, axis: impl Axis) -> (Tensor, Op<usize>) {
        let (x, y) = (self.0, self.0.unsqueeze(axis));
        let axis = resolve_axis("unsqueeze", axis, y.shape());
        let moved = |_, from| Some(from + usize::from(from >= axis));
        record("unsqueeze", &[x], y, SampleRule::Axis(&moved), axis, |&axis, to| {
            to.give(0, |grad| grad.squeeze(axis));
        })
    }

    /// The slice gets the gradient, and the rest 0.
    #[track_caller]
    pub fn __graph_select(
        self,
        axis: impl Axis,
        position: impl Axis,
    ) -> (Tensor, Op<(usize, usize)>) {
        let (x, y) = (self.0, self.0.select(axis, position));
        let axis = resolve_axis("select", axis, x.shape());
        let saved = (axis, position.signed().rem_euclid(x.shape()[axis] as i64) as usize);
        record("select", &[x], y, SampleRule::Axis(&without(axis)), saved, |&(axis, at), to| {
            let after = to.shape(0)[axis] - at - 1;
            to.give(0, |grad| grad.unsqueeze(axis).pad(axis, at, after, 0.0));
        })
    }

    /// Sums the gradient over the repeats.
    #[track_caller]
    pub fn __graph_expand(self, shape: impl Shape) -> (Tensor, Op<()>) {
        record("expand", &[self.0], self.0.expand(shape), SampleRule::Elementwise, (), |(), to| {
            to.give_broadcast(0, Tensor::clone);
        })
    }

    /// Permutes the gradient back.
    #[track_caller]
    pub fn __graph_permute(self, axes: impl Axes) -> (Tensor, Op<Dims>) {
        permuted("permute", self.0, &resolve_axes("permute", axes, self.0.shape()))
    }

    /// Transposes the gradient back.
    #[track_caller]
    pub fn __graph_transpose(self, a: impl Axis, b: impl Axis) -> (Tensor, Op<Dims>) {
        let shape = self.0.shape();
        let mut axes: Dims = (0..shape.len()).collect();
        axes.swap(resolve_axis("transpose", a, shape), resolve_axis("transpose", b, shape));
        permuted("transpose", self.0, &axes)
    }

    /// Pads the gradient with zeros.
    #[track_caller]
    pub fn __graph_narrow(
        self,
        axis: impl Axis,
        start: usize,
        length: usize,
    ) -> (Tensor, Op<(usize, usize)>) {
        let (x, axis) = (self.0, resolve_axis("narrow", axis, self.0.shape()));
        let y = x.narrow(axis, start, length);
        let samples = SampleRule::Elementwise;
        record("narrow", &[x], y, samples, (axis, start), |&(axis, start), to| {
            let whole = to.shape(0)[axis];
            to.give(0, |grad| grad.pad(axis, start, whole - start - grad.shape()[axis], 0.0));
        })
    }
}
