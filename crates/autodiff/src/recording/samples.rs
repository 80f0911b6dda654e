//! Following the sample axis through ops, for per-sample gradients.

use gradwright_tensor::internal::{Dims, Samples, tag};
use gradwright_tensor::{Tensor, with_device};

/// Where an op puts an input's axis of samples.
#[derive(Clone, Copy)]
pub(crate) enum SampleRule<'a> {
    /// Axes are matched from the end, and no position reads another.
    Elementwise,
    /// The elements keep their row-major order under a new shape.
    Reshape,
    /// Axis 0 of each marked input stays apart. Nothing is known of an input that is not marked.
    Leading,
    /// Maps `(input, axis)` to the output's axis, or to `None` if the op mixes positions along it.
    Axis(&'a dyn Fn(usize, usize) -> Option<usize>),
}

impl SampleRule<'_> {
    /// For ops that mix along every axis.
    pub const MIXED: Self = Self::Axis(&|_, _| None);

    /// Refuses an op that mixes the samples of these inputs, before it has an output.
    #[track_caller]
    pub fn expect_apart<'x>(self, op: &str, inputs: impl Iterator<Item = Option<&'x Tensor>>) {
        for (input, x) in inputs.enumerate() {
            if let (Self::Axis(rule), Some(x)) = (self, x)
                && let Samples::Along { axis, .. } = tag(x).samples
                && rule(input, axis).is_none()
            {
                refuse_mixing(op, axis, x.shape());
            }
        }
    }

    /// Folds the samples of input number `input` into those found so far for `output`.
    #[track_caller]
    pub fn follow(self, op: &str, input: usize, x: &Tensor, output: &Tensor, found: &mut Samples) {
        let (axis, count) = match tag(x).samples {
            Samples::Shared => return,
            Samples::Along { axis, count } => (axis, count),
            Samples::Untracked(at) => panic!(
                "{op}: its input was computed from the samples at {at}, outside #[graph] code, so \
                 they cannot be followed. Compute it in #[graph] code, or mark it `.as_samples()`"
            ),
        };
        let (from, to) = (x.shape(), output.shape());
        let moved = match self {
            Self::Elementwise => Some(axis + to.len() - from.len()),
            Self::Leading => (axis == 0).then_some(0),
            Self::Axis(rule) => rule(input, axis),
            Self::Reshape => {
                let before = |shape: &[usize], axis| shape[..axis].iter().product::<usize>();
                let holds = |size: usize| size.is_multiple_of(count);
                (0..to.len()).find(|&j| before(to, j) == before(from, axis) && holds(to[j]))
            }
        };
        // A lone sample that is broadcast, or an axis that is cut, no longer holds the samples.
        let intact = |&j: &usize| matches!(self, Self::Reshape) || to.get(j) == Some(&from[axis]);
        let Some(moved) = moved.filter(intact) else { refuse_mixing(op, axis, from) };
        let samples = Samples::Along { axis: moved, count };
        assert!(
            *found == Samples::Shared || *found == samples,
            "{op}: mixes samples, because its inputs hold them on different axes of shape {to:?}"
        );
        *found = samples;
    }
}

#[track_caller]
fn refuse_mixing(op: &str, axis: usize, shape: &[usize]) -> ! {
    panic!(
        "{op}: mixes the samples along axis {axis} of shape {shape:?}, so per-sample gradients do not exist"
    )
}

/// `x` with each sample's part multiplied by its entry in `weights`.
pub(crate) fn weigh_samples(x: &Tensor, axis: usize, weights: &[f64]) -> Tensor {
    let length = x.shape()[axis];
    let rows = length.checked_div(weights.len()).unwrap_or(0);
    let mut shape = Dims::from_elem(1, x.rank());
    shape[axis] = length;
    let repeated = weights.iter().flat_map(|&weight| std::iter::repeat_n(weight, rows)).collect();
    x * with_device(x.device(), || Tensor::from_vec(repeated, shape)).to_dtype(x.dtype().computed())
}
