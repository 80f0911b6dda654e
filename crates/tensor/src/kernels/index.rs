//! The gradients of ops that take positions, which may be on the host.

use crate::Tensor;
use crate::backend::Slices;
use crate::copy::filled_on;
use crate::precision::wide;
use crate::shape::Dims;

/// Adds `scale` times slice `i` of `source` to slice `index[i]` of `total`, which starts as zeros
/// of `shape`.
pub fn add_slices(
    total: &mut Option<Tensor>,
    shape: &[usize],
    at: Slices<'_>,
    source: &Tensor,
    scale: f64,
) {
    let source = &*wide(source);
    let (device, dtype) = (source.device(), source.dtype());
    let old = total.take().unwrap_or_else(|| filled_on(device, shape, 0.0, dtype));
    let at = Slices { index: &at.index.on(device), ..at };
    *total = Some(source.backend().add_slices(old, at, source, scale));
}

/// The gradient of `gather` for an input of `shape`.
pub fn gather_gradient(grad: &Tensor, axis: usize, index: &Tensor, shape: &[usize]) -> Tensor {
    grad.backend().scatter_add(None, shape, axis, &index.on(grad.device()), &wide(grad))
}

/// The gradient of `max` for an input of `shape`: `grad` at `positions`, and 0 elsewhere.
pub fn first_max_gradient(
    grad: &Tensor,
    positions: &Tensor,
    shape: &[usize],
    axes: &[usize],
) -> Tensor {
    let others = (0..shape.len()).filter(|axis| !axes.contains(axis));
    let order: Dims = others.chain(axes.iter().copied()).collect();
    let (rows, length) = (grad.numel(), axes.iter().map(|&axis| shape[axis]).product());
    let [grad, positions] = [grad, positions].map(|x| x.reshaped(&[rows, 1]));
    let sizes: Dims = order.iter().map(|&axis| shape[axis]).collect();
    let rows = gather_gradient(&grad, 1, &positions, &[rows, length]).reshaped(&sizes);
    rows.view(rows.layout.unpermuted(&order))
}

/// Zeros of `shape`, with row `i` of `rows` at `numbers[i]`. Those rise, and both are on the host.
pub fn rows_among_zeros(shape: &[usize], numbers: &Tensor, rows: &Tensor) -> Tensor {
    crate::cpu::index::Spaced::among_zeros(shape, numbers, rows)
}

/// Overwrites row `rows[i]` of `target` with row `i` of `source`. All three are on the host.
pub fn put_rows(target: &mut Tensor, rows: &Tensor, source: &Tensor) {
    crate::cpu::index::put_rows(target, rows, source);
}
