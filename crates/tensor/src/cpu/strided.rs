//! Loops over strided tensors, on which the elementwise kernels are built.

use crate::Tensor;
use crate::dtype::Raw;
use crate::shape::Dims;

/// Calls `run(starts, steps, length)` for each innermost run of `N` operands of one shape.
pub(crate) fn for_each_run<const N: usize>(
    shape: &[usize],
    strides: [&[usize]; N],
    mut run: impl FnMut([usize; N], [usize; N], usize),
) {
    if shape.contains(&0) {
        return;
    }
    let mut axes: smallvec::SmallVec<[(usize, [usize; N]); 5]> = smallvec::SmallVec::new();
    for (axis, &size) in shape.iter().enumerate().filter(|(_, size)| **size > 1) {
        let steps = strides.map(|strides| strides[axis]);
        match axes.last_mut() {
            Some(outer) if outer.1 == steps.map(|step| step * size) => {
                *outer = (outer.0 * size, steps);
            }
            _ => axes.push((size, steps)),
        }
    }
    let (length, steps) = axes.pop().unwrap_or((1, [1; N]));
    let mut position = Dims::from_elem(0, axes.len());
    let mut starts = [0; N];
    'runs: loop {
        run(starts, steps, length);
        for (at, (size, strides)) in position.iter_mut().zip(&axes).rev() {
            *at += 1;
            if *at < *size {
                (0..N).for_each(|k| starts[k] += strides[k]);
                continue 'runs;
            }
            *at = 0;
            (0..N).for_each(|k| starts[k] -= strides[k] * (size - 1));
        }
        return;
    }
}

/// Updates each element of the writable `target` from the matching one of `source`.
pub(crate) fn update<T: Raw, S: Raw>(target: &mut Tensor, source: &Tensor, f: impl Fn(T, S) -> T) {
    let to = target.layout.clone();
    let from = source.layout.broadcast(&to.shape).expect("the source broadcasts to the target");
    let (target, source) = (target.data_mut::<T>(), source.data::<S>());
    for_each_run(&to.shape, [&to.strides, &from.strides], |[t, s], [dt, ds], length| {
        for i in 0..length {
            target[t + i * dt] = f(target[t + i * dt], source[s + i * ds]);
        }
    });
}

pub(crate) fn map<A: Raw, T: Raw>(a: &Tensor, f: impl Fn(A) -> T) -> Tensor {
    let mut out = Tensor::stale(T::DTYPE, a.shape());
    update(&mut out, a, |_, a| f(a));
    out
}

/// Combines `a` and `b`, both broadcast to `shape`.
pub(crate) fn zip<A: Raw, B: Raw, T: Raw>(
    shape: &[usize],
    a: &Tensor,
    b: &Tensor,
    f: impl Fn(A, B) -> T,
) -> Tensor {
    let mut out = Tensor::stale(T::DTYPE, shape);
    let to = out.layout.strides.clone();
    let [from_a, from_b] = [a, b].map(|x| x.layout.broadcast(shape).expect("checked").strides);
    let (target, a, b) = (out.data_mut::<T>(), a.data::<A>(), b.data::<B>());
    for_each_run(shape, [&to, &from_a, &from_b], |[t, i, j], [dt, di, dj], length| {
        for k in 0..length {
            target[t + k * dt] = f(a[i + k * di], b[j + k * dj]);
        }
    });
    out
}
