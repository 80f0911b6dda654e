//! Rules for ops that take positions from an integer tensor.

use std::sync::Arc;

use gradwright_macros::graph;
use gradwright_tensor::internal::{Slices, add_slices};
use gradwright_tensor::{Axis, Device, with_device};

use super::kernels::Kernels;
use super::*;
use crate::runtime::factored::{Form, Product};
use crate::runtime::inputs::{Input, Inputs};

/// The gradient of a lookup: each slice of the output's gradient is added where it was read.
struct Scatter {
    shape: Dims,
    axis: usize,
    skipped: Option<usize>,
}

impl Product for Scatter {
    fn add_to(&self, total: &mut Option<Tensor>, grad: &Tensor, index: &Tensor, scale: f64) {
        add_slices(
            total,
            &self.shape,
            Slices { axis: self.axis, index, skipped: self.skipped },
            grad,
            scale,
        );
    }

    fn as_row_lookup(&self) -> Option<Option<usize>> {
        (self.axis == 0).then_some(self.skipped)
    }

    /// Adds the slices up in a table of only the rows that were read.
    fn compact(&self, grad: &Tensor, index: &Tensor) -> Option<Tensor> {
        if index.numel() >= self.shape[self.axis] || index.device() != Device::Cpu {
            return None;
        }
        let index = index.unmarked().to_vec::<i64>();
        let mut read = index.clone();
        read.sort_unstable();
        read.dedup();
        let place = |row: i64| read.binary_search(&row).ok();
        let places = index.iter().filter_map(|&row| place(row)).map(|place| place as i64);
        let places = with_device(Device::Cpu, || Tensor::from_vec(places.collect(), [index.len()]));
        let (skipped, mut rows) = (self.skipped.and_then(|row| place(row as i64)), None);
        Self { shape: self.with_length(read.len()), skipped, ..*self }
            .add_to(&mut rows, grad, &places, 1.0);
        rows
    }
}

impl Scatter {
    fn with_length(&self, length: usize) -> Dims {
        let mut shape = self.shape.clone();
        shape[self.axis] = length;
        shape
    }
}

/// The same in plain ops. Only rows of a table are ever skipped.
#[graph]
fn added_up(grad: &Tensor, index: &Tensor, scatter: &Scatter) -> Tensor {
    let index = index.flatten(0);
    let mut slices = grad.reshape(scatter.with_length(index.numel()));
    if let Some(row) = scatter.skipped {
        slices = slices.masked_fill(&index.eq(row).unsqueeze(1).to(grad.device()), 0.0);
    }
    grad.new_zeros(&scatter.shape).index_add(scatter.axis, &index, &slices)
}

/// The axes of `index` must be numbered as they are in the output.
fn give_scattered(
    to: &mut Inputs<'_, '_>,
    x: Input,
    axis: usize,
    index: &Tensor,
    skipped: Option<usize>,
) {
    let scatter = Arc::new(Scatter { shape: Dims::from_slice(to.shape(x)), axis, skipped });
    let form = || Form::Product { input: index.clone(), product: scatter.clone() };
    to.give_factored(x, rule!(|grad| (grad.clone(), form()), as added_up(grad, index, &scatter)));
}

#[twins]
impl Twins<'_> {
    /// Each slice gets the sum of the gradients of its copies.
    pub fn index_select(self, axis: impl Axis, index: &Tensor) -> (Tensor, Op) {
        let (y, at) = (self.0.index_select(axis, index), index.clone());
        let axis = resolve_axis("index_select", axis, self.0.shape());
        let moved =
            |input, from| if input == 0 { (from != axis).then_some(from) } else { Some(axis) };
        record(
            "index_select",
            inputs![self, index],
            y,
            SampleRule::Axis(&moved),
            move |to, [x, _]| {
                let mut aligned = Dims::from_elem(1, axis);
                aligned.push(at.numel());
                give_scattered(to, x, axis, &at.reshape(aligned), None);
            },
        )
    }

    /// Each row gets the sum of the gradients of its copies, and the other rows get 0. If few are read,
    /// a sink on the CPU holds only those.
    pub fn embedding(self, index: &Tensor, padding_idx: Option<usize>) -> (Tensor, Op) {
        let (y, at) = (self.0.embedding(index, padding_idx), index.clone());
        let samples = SampleRule::Axis(&|input, axis| (input == 1).then_some(axis));
        record("embedding", inputs![self, index], y, samples, move |to, [table, _]| {
            give_scattered(to, table, 0, &at, padding_idx);
        })
    }

    /// The target gets the gradient, and the source its slices at `index`.
    pub fn index_add(self, axis: impl Axis, index: &Tensor, source: &Tensor) -> (Tensor, Op) {
        let (y, at) = (self.0.index_add(axis, index, source), index.clone());
        let axis = resolve_axis("index_add", axis, self.0.shape());
        let moved = |input, from| (input == 0 || (input == 2 && from != axis)).then_some(from);
        record(
            "index_add",
            inputs![self, index, source],
            y,
            SampleRule::Axis(&moved),
            move |to, [x, _, source]| {
                to.give(x, SAME);
                to.give(source, rule!(|grad| grad.index_select(axis, &at)));
            },
        )
    }

    /// Each element gets the sum of the gradients of its copies.
    pub fn gather(self, axis: impl Axis, index: &Tensor) -> (Tensor, Op) {
        let (y, at) = (self.0.gather(axis, index), index.clone());
        let axis = resolve_axis("gather", axis, self.0.shape());
        let moved = |input, from| (input != 0 || from != axis).then_some(from);
        record("gather", inputs![self, index], y, SampleRule::Axis(&moved), move |to, [x, _]| {
            let shape = to.shape(x);
            to.give(x, rule!(|grad| grad.scattered(axis, &at, shape)));
        })
    }

    /// Cuts the gradient.
    pub fn one_hot(self, classes: usize) -> (Tensor, Op) {
        let samples = SampleRule::Axis(&|_, axis| Some(axis));
        record_cut("one_hot", &inputs![self], self.0.one_hot(classes), samples)
    }

    /// Cuts the gradient.
    pub fn nonzero(self) -> (Tensor, Op) {
        record_cut("nonzero", &inputs![self], self.0.nonzero(), SampleRule::MIXED)
    }
}
