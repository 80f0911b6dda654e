//! Copies of a tensor in which some elements are replaced.
//!
//! Of several writes to one place the last wins, on every device, and it alone takes the gradient.

use super::picks::{as_rows, indexed_axes, picked_shape, row_numbers};
use crate::defining::*;

method! {
    /// A copy with `source` in place of `slice(axis, start, end, step)`, whose shape it has.
    ///
    /// The source gets that slice of the gradient, and the target the rest.
    pub fn slice_scatter(
        &self,
        source: &Tensor,
        axis: impl Axis,
        start: impl Axis,
        end: impl Axis,
        step: usize,
    ) {
        with_slice(source, axis.signed(), start.signed(), end.signed(), step)
    }
}

method! {
    /// Like `scatter_add`, but it writes: `y[…, index[…, i, …], …] = source[…, i, …]`. The source
    /// may be one number. Of repeats the last wins.
    ///
    /// Only the values that are in the result take a gradient, so none that was overwritten does.
    pub fn scatter(&self, axis: impl Axis, index: &Tensor, source: impl Operand) {
        scattered(axis.signed(), index, &source)
    }
}

method! {
    /// A copy with `values` written to the elements that `index` would read, to whose shape they
    /// broadcast. Of repeats the last wins. With `accumulate` all are added instead.
    ///
    /// As for `scatter`, or with `accumulate` as for `scatter_add`.
    pub fn index_put(&self, indices: &[&Tensor], values: impl Operand, accumulate: bool) {
        put(indices, &values, accumulate)
    }
}

#[cfg_attr(twins, graph(boxed))]
#[track_caller]
fn with_slice(x: &Tensor, source: &Tensor, axis: i64, start: i64, end: i64, step: usize) -> Tensor {
    let slice = Stepped::new("slice_scatter", x.shape(), axis, [start, end], step);
    expect_slice(x, source, slice);
    let (axis, size) = (slice.axis, x.size(slice.axis));
    if slice.step > 1 {
        return cat(&[x, source], axis).index_select(axis, &origins(size, slice));
    }
    let parts = x.split_sizes(&[slice.start, slice.count, size - slice.start - slice.count], axis);
    cat(&[&parts[0], source, &parts[2]], axis)
}

#[track_caller]
fn expect_slice(x: &Tensor, source: &Tensor, slice: Stepped) {
    elements_for("slice_scatter", x, source);
    let (mut needed, given) = (Dims::from_slice(x.shape()), source.shape());
    needed[slice.axis] = slice.count;
    assert!(given == &needed[..], "slice_scatter: the slice has shape {needed:?}, not {given:?}");
}

/// Where each of `size` positions comes from, in the target followed by the source.
fn origins(size: usize, slice: Stepped) -> Tensor {
    let mut origins: Vec<usize> = (0..size).collect();
    (0..slice.count).for_each(|at| origins[slice.start + at * slice.step] = size + at);
    with_device(Device::Cpu, || Tensor::from_vec(origins, size))
}

#[cfg_attr(twins, graph(boxed))]
#[track_caller]
fn scattered(x: &Tensor, axis: i64, index: &Tensor, source: &dyn Operand) -> Tensor {
    let source: &Tensor = &elements_for("scatter", x, source);
    let covered = if source.rank() == 0 { index.shape() } else { source.shape() };
    let axis = expect_scatter("scatter", x, axis, index, covered);
    let index = index.to(x.device());
    let is_written = written(x.shape(), axis, &index);
    if source.rank() == 0 {
        return x.masked_fill(&is_written, source);
    }
    let (places, order, is_last) = sorted_writes(&index, axis);
    let winners = is_last.choose(source.gather(axis, &order), 0);
    x.masked_fill(&is_written, 0).scatter_add(axis, &places, &winners)
}

/// The mask of the places in `shape` that `index` names.
#[cfg_attr(twins, graph)]
#[track_caller]
fn written(shape: &[usize], axis: usize, index: &Tensor) -> Tensor {
    let ones = index.ones_like().to_dtype(DType::F32);
    ones.new_zeros(shape).scatter_add(axis, index, &ones).gt(0)
}

/// `index` sorted along `axis`, where each entry came from, and whether it is the last for its place.
#[cfg_attr(twins, graph)]
#[track_caller]
fn sorted_writes(index: &Tensor, axis: usize) -> (Tensor, Tensor, Tensor) {
    let count = index.size(axis);
    let (places, order) = index.bottomk(count, axis);
    let is_last = places.ne(places.pad(axis, 0, 1, -1.0).narrow(axis, 1, count));
    (places, order, is_last)
}

#[cfg_attr(twins, graph(boxed))]
#[track_caller]
fn put(x: &Tensor, indices: &[&Tensor], values: &dyn Operand, accumulate: bool) -> Tensor {
    let values: &Tensor = &elements_for("index_put", x, values);
    let (shape, fills) = (x.shape(), values.rank() == 0 && !accumulate);
    let axes = indexed_axes("index_put", shape, indices);
    if fills && indices.len() == 1 && indices[0].dtype() == DType::Bool {
        // This needs no positions, so a device does not wait, and samples stay apart.
        let mask = indices[0].to(x.device()).reshape(leading(&shape[..axes], shape.len()));
        return x.masked_fill(&mask, values);
    }
    let rows = row_numbers("index_put", x, indices).to(x.device());
    let picked = picked_shape(shape, axes, rows.shape());
    expect_broadcast(values.shape(), &picked);
    let (mut table, mut rows) = (x.reshape(as_rows(shape, axes)), rows.flatten(0));
    let column = leading(&[rows.numel()], table.rank());
    if !accumulate {
        let all_rows = [table.size(0)];
        let is_written = written(&all_rows, 0, &rows).reshape(leading(&all_rows, table.rank()));
        if fills {
            return table.masked_fill(&is_written, values).reshape(shape);
        }
        table = table.masked_fill(&is_written, 0);
    }
    let values = if values.rank() == 0 { values.to_dtype(x.dtype()) } else { values.clone() };
    let mut slices =
        values.to(x.device()).expand(picked).reshape(picked_shape(shape, axes, rows.shape()));
    if !accumulate {
        let (places, order, is_last) = sorted_writes(&rows, 0);
        slices = is_last.reshape(&column).choose(slices.index_select(0, &order), 0);
        rows = places;
    }
    if x.dtype().is_float() {
        return table.index_add(0, &rows, &slices).reshape(shape);
    }
    table.scatter_add(0, &rows.reshape(&column).expand(slices.shape()), &slices).reshape(shape)
}

/// `sizes`, followed by ones up to `rank`.
fn leading(sizes: &[usize], rank: usize) -> Dims {
    sizes.iter().copied().chain(std::iter::repeat(1)).take(rank).collect()
}

#[track_caller]
fn expect_broadcast(values: &[usize], picked: &[usize]) {
    let mut sizes = values.iter().rev().zip(picked.iter().rev());
    assert!(
        values.len() <= picked.len() && sizes.all(|(&size, &needed)| size == 1 || size == needed),
        "index_put: values of shape {values:?} do not broadcast to the indexed shape {picked:?}"
    );
}
