//! Reading by several index tensors, or by masks.

use crate::defining::*;

method! {
    /// PyTorch's `x[i, j, …]`. Each `I64` tensor indexes the next axis, from the end if negative,
    /// and they broadcast together. A mask stands for its true positions on as many axes as it
    /// has, and for it a device waits.
    ///
    /// Each element gets the sum of the gradients of its copies.
    pub fn index(&self, indices: &[&Tensor]) { indexed(indices) }
}

method! {
    /// The elements at which `mask` is true, along one axis. Both broadcast. For a device this
    /// waits.
    ///
    /// The chosen elements take the gradient, and the others 0.
    pub fn masked_select(&self, mask: &Tensor) { selected(mask) }
}

#[cfg_attr(twins, graph(boxed))]
#[track_caller]
fn indexed(x: &Tensor, indices: &[&Tensor]) -> Tensor {
    let axes = indexed_axes("index", x.shape(), indices);
    let rows = row_numbers("index", x, indices);
    let table = if axes == 1 { x.clone() } else { x.reshape(as_rows(x.shape(), axes)) };
    table.index_select(0, &rows.flatten(0)).reshape(picked_shape(x.shape(), axes, rows.shape()))
}

#[cfg_attr(twins, graph(boxed))]
#[track_caller]
fn selected(x: &Tensor, mask: &Tensor) -> Tensor {
    let (dtype, shape) = (mask.dtype(), mask.shape());
    assert!(dtype == DType::Bool, "masked_select: needs a bool mask, not {dtype} {shape:?}");
    let shape = broadcast("masked_select", x.shape(), shape);
    let chosen = mask.expand(&shape).nonzero();
    x.expand(&shape).flatten(0).index_select(0, &chosen)
}

/// How many leading axes of `shape` the `indices` cover, after a check of their kinds.
#[track_caller]
pub(super) fn indexed_axes(op: &str, shape: &[usize], indices: &[&Tensor]) -> usize {
    assert!(!indices.is_empty(), "{op}: needs at least one index");
    let mut axis = 0;
    for index in indices {
        let (dtype, own) = (index.dtype(), index.shape());
        if dtype == DType::Bool {
            assert!(
                shape[axis..].starts_with(own),
                "{op}: a mask of shape {own:?} does not fit {shape:?} from axis {axis} on"
            );
            axis += own.len();
        } else {
            assert!(
                dtype == DType::I64,
                "{op}: each index must be i64 or bool, not {dtype} {own:?}"
            );
            assert!(axis < shape.len(), "{op}: there are more indices than axes in {shape:?}");
            axis += 1;
        }
    }
    axis
}

/// `shape` with its first `axes` merged into one.
pub(super) fn as_rows(shape: &[usize], axes: usize) -> Dims {
    picked_shape(shape, axes, &[shape[..axes].iter().product()])
}

/// `shape` with `picks` in place of its first `axes`.
pub(super) fn picked_shape(shape: &[usize], axes: usize, picks: &[usize]) -> Dims {
    picks.iter().chain(&shape[axes..]).copied().collect()
}

/// The places that the checked `indices` name in [`as_rows`]. They stay on the host if all are.
#[cfg_attr(twins, graph)]
#[track_caller]
pub(super) fn row_numbers(op: &'static str, x: &Tensor, indices: &[&Tensor]) -> Tensor {
    let device = if are_on_host(indices) { Device::Cpu } else { x.device() };
    let (mut rows, mut axis) = (first_row(), 0);
    for &index in indices {
        let (size, own) = if index.dtype() == DType::Bool {
            axis += index.rank();
            (index.numel() as i64, index.nonzero())
        } else {
            let size = x.size(axis) as i64;
            axis += 1;
            expect_positions(op, x, index, -size..size);
            (size, index.lt(0).choose(index + size, index))
        };
        broadcast(op, rows.shape(), own.shape());
        rows = rows * size + own.to(device);
    }
    rows
}

fn are_on_host(indices: &[&Tensor]) -> bool {
    indices.iter().all(|index| index.device() == Device::Cpu)
}

fn first_row() -> Tensor {
    with_device(Device::Cpu, || Tensor::full([], 0.0, DType::I64))
}
