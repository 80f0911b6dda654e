//! Reductions by multiplication and by logic.

use crate::defining::*;

method! {
    /// The product over `axes`; 1 if they are empty. Integers and booleans multiply to `I64`.
    ///
    /// Each factor's derivative is the product of the others, also where some are 0.
    pub fn prod(&self, axes: impl Axes) { product(&axes) }
}

method! {
    /// Whether any element over `axes` is true, or not zero; false if they are empty.
    ///
    /// Cuts the gradient.
    pub fn any(&self, axes: impl Axes) { holds_any(&axes) }
}

method! {
    /// Whether all elements over `axes` are true, or not zero; true if they are empty.
    ///
    /// Cuts the gradient.
    pub fn all(&self, axes: impl Axes) { holds_all(&axes) }
}

/// The positions of `axes`, and the shape that is left without them.
#[track_caller]
fn reduction(op: &str, shape: &[usize], axes: &dyn Axes) -> (Vec<usize>, Dims) {
    let listed = resolve_axes(op, axes, shape);
    let kept = (0..shape.len()).filter(|axis| axes.are_kept() || !listed.contains(axis));
    let left = kept.map(|axis| if listed.contains(&axis) { 1 } else { shape[axis] });
    (listed.to_vec(), left.collect())
}

/// Multiplies one half by the other until one value is left. Nothing is divided, so zeros are no
/// special case, and in `f64` the partial products of `f32` factors have room.
#[cfg_attr(twins, graph(boxed))]
#[track_caller]
fn product(x: &Tensor, axes: &dyn Axes) -> Tensor {
    let ((axes, shape), is_float) = (reduction("prod", x.shape(), axes), x.dtype().is_float());
    let mut y = x.to_dtype(if is_float { DType::F64 } else { DType::I64 });
    for axis in axes {
        if y.size(axis) == 0 {
            y = y.pad(axis, 0, 1, 1.0);
        }
        while y.size(axis) > 1 {
            let (half, odd) = (y.size(axis) / 2, y.size(axis) % 2);
            let parts = y.split_sizes(&[half, half, odd], axis);
            y = &parts[0] * &parts[1];
            if odd == 1 {
                y = cat(&[&y, &parts[2]], axis);
            }
        }
    }
    y.reshape(shape).to_dtype(if is_float { x.dtype().computed() } else { DType::I64 })
}

#[cfg_attr(twins, graph(boxed))]
#[track_caller]
fn holds_any(x: &Tensor, axes: &dyn Axes) -> Tensor {
    resolve_axes("any", axes, x.shape());
    x.ne(0).sum(axes).gt(0)
}

#[cfg_attr(twins, graph(boxed))]
#[track_caller]
fn holds_all(x: &Tensor, axes: &dyn Axes) -> Tensor {
    resolve_axes("all", axes, x.shape());
    x.eq(0).sum(axes).eq(0)
}
