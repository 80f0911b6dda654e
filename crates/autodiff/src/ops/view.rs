//! Rules for ops that rearrange a tensor.

use gradwright_tensor::internal::{Stepped, resolve_axes};
use gradwright_tensor::{Axes, Axis, Shape};

use super::*;

/// Records `y` as its input under another shape.
#[track_caller]
fn reshaped(name: &'static str, inputs: [Argument<'_>; 1], y: Tensor) -> (Tensor, Op) {
    record(name, inputs, y, SampleRule::Reshape, |to, [x]| {
        let shape = to.shape(x);
        to.give(x, rule!(|grad| grad.reshape(shape)));
    })
}

#[track_caller]
fn permuted(name: &'static str, inputs: [Argument<'_>; 1], axes: &[usize]) -> (Tensor, Op) {
    let (y, mut inverse) = (inputs[0].get().permute(axes), Dims::from_slice(axes));
    axes.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
    let moved = |_, axis: usize| axes.iter().position(|&from| from == axis);
    record(name, inputs, y, SampleRule::Axis(&moved), move |to, [x]| {
        let inverse = &inverse[..];
        to.give(x, rule!(|grad| grad.permute(inverse)));
    })
}

/// Where the other axes go when one is dropped.
fn without(dropped: usize) -> impl Fn(usize, usize) -> Option<usize> {
    move |_, axis| (axis != dropped).then(|| axis - usize::from(axis > dropped))
}

#[twins]
impl Twins<'_> {
    /// Reshapes the gradient back.
    pub fn reshape(self, shape: impl Shape) -> (Tensor, Op) {
        reshaped("reshape", inputs![self], self.0.reshape(shape))
    }

    /// Reshapes the gradient back.
    pub fn flatten(self, from_axis: impl Axis) -> (Tensor, Op) {
        reshaped("flatten", inputs![self], self.0.flatten(from_axis))
    }

    /// Puts the axis back into the gradient.
    pub fn squeeze(self, axis: impl Axis) -> (Tensor, Op) {
        let (y, axis) = (self.0.squeeze(axis), resolve_axis("squeeze", axis, self.0.shape()));
        record("squeeze", inputs![self], y, SampleRule::Axis(&without(axis)), move |to, [x]| {
            to.give(x, rule!(|grad| grad.unsqueeze(axis)));
        })
    }

    /// Takes the axis out of the gradient.
    pub fn unsqueeze(self, axis: impl Axis) -> (Tensor, Op) {
        let y = self.0.unsqueeze(axis);
        let axis = resolve_axis("unsqueeze", axis, y.shape());
        let moved = |_, from| Some(from + usize::from(from >= axis));
        record("unsqueeze", inputs![self], y, SampleRule::Axis(&moved), move |to, [x]| {
            to.give(x, rule!(|grad| grad.squeeze(axis)));
        })
    }

    /// The slice gets the gradient, and the rest 0.
    pub fn select(self, axis: impl Axis, position: impl Axis) -> (Tensor, Op) {
        let (y, axis) =
            (self.0.select(axis, position), resolve_axis("select", axis, self.0.shape()));
        let at = position.rem_euclid(self.0.shape()[axis] as i64) as usize;
        record("select", inputs![self], y, SampleRule::Axis(&without(axis)), move |to, [x]| {
            let after = to.shape(x)[axis] - at - 1;
            to.give(x, rule!(|grad| grad.unsqueeze(axis).pad(axis, at, after, 0.0)));
        })
    }

    /// Sums the gradient over the repeats.
    pub fn expand(self, shape: impl Shape) -> (Tensor, Op) {
        record("expand", inputs![self], self.0.expand(shape), SampleRule::Elementwise, |to, [x]| {
            to.give_broadcast(x, SAME)
        })
    }

    /// Permutes the gradient back.
    pub fn permute(self, axes: impl Axes) -> (Tensor, Op) {
        permuted("permute", inputs![self], &resolve_axes("permute", axes, self.0.shape()))
    }

    /// Transposes the gradient back.
    pub fn transpose(self, a: impl Axis, b: impl Axis) -> (Tensor, Op) {
        let shape = self.0.shape();
        let mut axes: Dims = (0..shape.len()).collect();
        axes.swap(resolve_axis("transpose", a, shape), resolve_axis("transpose", b, shape));
        permuted("transpose", inputs![self], &axes)
    }

    /// The slice gets the gradient, and the rest 0.
    pub fn slice(
        self,
        axis: impl Axis,
        start: impl Axis,
        end: impl Axis,
        step: usize,
    ) -> (Tensor, Op) {
        let slice = Stepped::new("slice", self.0.shape(), axis, [start, end], step);
        let y = self.0.slice(axis, start, end, step);
        record("slice", inputs![self], y, SampleRule::Elementwise, move |to, [x]| {
            let (Stepped { axis, start, count, step }, shape) = (slice, to.shape(x));
            if step == 1 {
                let after = shape[axis] - start - count;
                return to.give(x, rule!(|grad| grad.pad(axis, start, after, 0.0)));
            }
            let at = slice.positions();
            to.give(x, rule!(|grad| grad.new_zeros([]).expand(shape).index_add(axis, &at, grad)));
        })
    }

    /// Pads the gradient with zeros.
    pub fn narrow(self, axis: impl Axis, start: usize, length: usize) -> (Tensor, Op) {
        let (y, axis) =
            (self.0.narrow(axis, start, length), resolve_axis("narrow", axis, self.0.shape()));
        record("narrow", inputs![self], y, SampleRule::Elementwise, move |to, [x]| {
            let after = to.shape(x)[axis] - start - length;
            to.give(x, rule!(|grad| grad.pad(axis, start, after, 0.0)));
        })
    }
}
