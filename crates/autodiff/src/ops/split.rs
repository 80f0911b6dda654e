//! The rule for cutting a tensor into pieces.

use std::collections::BTreeMap;

use gradwright_tensor::internal::resolve_axis;
use gradwright_tensor::{Axis, Tensor, cat};

use super::Twins;
use super::view::zeros_along;
use crate::runtime::cotangent::Cotangent;
use crate::runtime::op::{Op, record};
use crate::runtime::pullback::Pullback;
use crate::runtime::samples::SampleRule;
use crate::runtime::sweep::Sweep;

/// The pullback of `split`. It joins the pieces' gradients once, where the rule of `narrow` would
/// pad each of them to the full size.
#[derive(Clone)]
pub struct Split {
    whole: Op<()>,
    pieces: Vec<(Op<(usize, usize)>, usize)>,
    axis: usize,
    /// Whether the pieces lack the axis.
    unbound: bool,
}

impl Pullback for Split {
    fn back(self, mut d_out: Cotangent, sweep: &mut Sweep<'_>, d_inputs: &mut [Cotangent]) {
        let sizes: Vec<usize> = self.pieces.iter().map(|(_, size)| *size).collect();
        let mut lanes = BTreeMap::<usize, Vec<Tensor>>::new();
        for (position, (piece, _)) in self.pieces.into_iter().enumerate().rev() {
            for (lane, grad) in d_out.take_part(position).claim(Some(piece.info().value)) {
                let grad = if self.unbound { grad.unsqueeze(self.axis) } else { grad };
                let zeros = || sizes.iter().map(|&n| zeros_along(&grad, self.axis, n)).collect();
                let parts = lanes.entry(lane).or_insert_with(zeros);
                parts[position] = grad;
            }
            piece.back(Cotangent::default(), sweep, &mut []);
        }
        let lanes = lanes.into_iter().map(|(lane, parts)| (lane, cat(&parts, self.axis)));
        let d_whole = Cotangent::of(self.whole.info().value, lanes.collect());
        self.whole.back(d_whole, sweep, d_inputs);
    }
}

impl Twins<'_> {
    /// Joins the pieces' gradients, with zeros for a piece that has none.
    #[track_caller]
    pub fn __graph_split(self, size: usize, axis: impl Axis) -> (Vec<Tensor>, Split) {
        self.pieces("split", &self.0.split(size, axis), axis)
    }

    /// As for `split`.
    #[track_caller]
    pub fn __graph_split_sizes(self, sizes: &[usize], axis: impl Axis) -> (Vec<Tensor>, Split) {
        self.pieces("split", &self.0.split_sizes(sizes, axis), axis)
    }

    /// Stacks the slices' gradients, with zeros for a slice that has none.
    #[track_caller]
    pub fn __graph_unbind(self, axis: impl Axis) -> (Vec<Tensor>, Split) {
        self.pieces("unbind", &self.0.unbind(axis), axis)
    }

    #[track_caller]
    fn pieces(self, name: &'static str, plain: &[Tensor], axis: impl Axis) -> (Vec<Tensor>, Split) {
        let (x, axis) = (self.0, resolve_axis(name, axis, self.0.shape()));
        let (x, whole) = record(name, &[x], x.clone(), SampleRule::Elementwise, (), |(), to| {
            to.give(0, Tensor::clone);
        });
        let unbound = plain.iter().any(|piece| piece.rank() < x.rank());
        let (mut outputs, mut pieces, mut start) = (Vec::new(), Vec::new(), 0);
        for plain in plain {
            let size = if unbound { 1 } else { plain.shape()[axis] };
            let (output, piece) = match unbound {
                true => Twins(&x).__graph_select(axis, start),
                false => Twins(&x).__graph_narrow(axis, start, size),
            };
            outputs.push(output);
            pieces.push((piece, size));
            start += size;
        }
        (outputs, Split { whole, pieces, axis, unbound })
    }
}
