//! Repeating, rotating and mirroring the slices along an axis.

use crate::defining::*;

method! {
    /// The whole tensor, `counts[i]` times along axis `i`. Further counts, at the front, add axes.
    ///
    /// Each element gets the sum of the gradients of its copies.
    pub fn repeat(&self, counts: impl Shape) { tiled(counts.sizes()) }
}

method! {
    /// Each slice along `axis`, `repeats` times in a row. That is a number, or a tensor with a
    /// count for each slice, for which a device waits.
    ///
    /// Each slice gets the sum of the gradients of its copies.
    pub fn repeat_interleave(&self, repeats: impl Operand, axis: impl Axis) {
        interleaved(&counts_in(&repeats), axis.signed())
    }
}

method! {
    /// The slices along `axis` moved on by `shift`, which may be negative. Those that leave one end
    /// come in at the other.
    ///
    /// Rolls the gradient back.
    pub fn roll(&self, shift: impl Axis, axis: impl Axis) { rolled(shift.signed(), axis.signed()) }
}

method! {
    /// An axis lengthened by `before` and `after` positions that mirror it about its end elements.
    /// Each count is less than its size.
    ///
    /// Each slice gets the sum of the gradients of its copies.
    pub fn pad_reflect(&self, axis: impl Axis, before: usize, after: usize) {
        reflected(axis.signed(), before, after)
    }
}

#[cfg_attr(twins, graph(boxed))]
#[track_caller]
fn tiled(x: &Tensor, counts: &[usize]) -> Tensor {
    let [spaced, repeated, joined] = tiling(x.shape(), counts);
    x.reshape(spaced).expand(repeated).reshape(joined)
}

/// `shape` with an axis of size 1 before each that repeats, the same with the counts, and the result.
#[track_caller]
fn tiling(shape: &[usize], counts: &[usize]) -> [Dims; 3] {
    assert!(
        counts.len() >= shape.len() && !counts.contains(&INFER),
        "repeat: {counts:?} is not a count for each axis of shape {shape:?}"
    );
    let [mut spaced, mut repeated, mut joined]: [Dims; 3] = Default::default();
    let sizes = std::iter::repeat_n(&1, counts.len() - shape.len()).chain(shape);
    for (&count, &size) in counts.iter().zip(sizes) {
        if count != 1 {
            spaced.push(1);
            repeated.push(count);
        }
        spaced.push(size);
        repeated.push(size);
        joined.push(count.saturating_mul(size));
    }
    [spaced, repeated, joined]
}

#[track_caller]
fn counts_in(repeats: &dyn Operand) -> Vec<usize> {
    let counts = repeats.value().to_tensor(DType::F64);
    let (dtype, shape) = (counts.dtype(), counts.shape());
    assert!(
        shape.is_empty() || (shape.len() == 1 && dtype == DType::I64),
        "repeat_interleave: the counts must be i64 along one axis, not {dtype} {shape:?}"
    );
    let counts = counts.to_vec::<f64>();
    let is_count = |count: f64| (0.0..INFER as f64).contains(&count) && count.fract() == 0.0;
    if let Some(wrong) = counts.iter().find(|&&count| !is_count(count)) {
        panic!("repeat_interleave: {wrong} is no count");
    }
    counts.into_iter().map(|count| count as usize).collect()
}

#[cfg_attr(twins, graph(boxed))]
#[track_caller]
fn interleaved(x: &Tensor, counts: &[usize], axis: i64) -> Tensor {
    let (shape, given) = (x.shape(), counts.len());
    let axis = resolve_axis("repeat_interleave", axis, shape);
    if given == 1 {
        let [repeated, joined] = interleaving(shape, axis, counts[0]);
        return x.unsqueeze(axis + 1).expand(repeated).reshape(joined);
    }
    assert!(
        given == shape[axis],
        "repeat_interleave: {given} counts do not fit axis {axis} of shape {shape:?}"
    );
    x.index_select(axis, &each_repeated(counts))
}

/// `shape` with an axis of `count` after `axis`, and with the two joined.
fn interleaving(shape: &[usize], axis: usize, count: usize) -> [Dims; 2] {
    let [mut repeated, mut joined] = [shape; 2].map(Dims::from_slice);
    repeated.insert(axis + 1, count);
    joined[axis] = shape[axis].saturating_mul(count);
    [repeated, joined]
}

/// Each position as often as its count says, on the host.
fn each_repeated(counts: &[usize]) -> Tensor {
    let runs = counts.iter().enumerate().flat_map(|(at, &count)| std::iter::repeat_n(at, count));
    let positions: Vec<usize> = runs.collect();
    let length = positions.len();
    with_device(Device::Cpu, || Tensor::from_vec(positions, length))
}

#[cfg_attr(twins, graph(boxed))]
#[track_caller]
fn rolled(x: &Tensor, shift: i64, axis: i64) -> Tensor {
    let axis = resolve_axis("roll", axis, x.shape());
    let size = x.size(axis);
    let wrapped = shift.rem_euclid(size.max(1) as i64) as usize;
    let parts = x.split_sizes(&[size - wrapped, wrapped], axis);
    cat(&[&parts[1], &parts[0]], axis)
}

#[cfg_attr(twins, graph(boxed))]
#[track_caller]
fn reflected(x: &Tensor, axis: i64, before: usize, after: usize) -> Tensor {
    let shape = x.shape();
    let axis = resolve_axis("pad_reflect", axis, shape);
    assert!(
        before.max(after) < shape[axis],
        "pad_reflect: {before} and {after} must be less than the size of axis {axis} of {shape:?}"
    );
    let head = x.narrow(axis, 1, before).flip(axis);
    let tail = x.narrow(axis, shape[axis] - 1 - after, after).flip(axis);
    cat(&[&head, x, &tail], axis)
}
