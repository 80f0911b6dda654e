//! Shapes and axes as callers write them.

use smallvec::SmallVec;

pub use crate::dims::Dims;

mod sealed {
    pub trait Sealed {}
    impl<T> Sealed for [T] {}
    impl<T, const N: usize> Sealed for [T; N] {}
    impl<T> Sealed for Vec<T> {}
    impl<T: Sealed + ?Sized> Sealed for &T {}
    impl<A> Sealed for super::Keep<A> {}
    impl Sealed for super::Dims {}
    impl Sealed for std::ops::RangeFull {}
}
use sealed::Sealed;

/// PyTorch's `-1`: one size in [`reshape`](crate::Tensor::reshape) that follows from the others,
/// or a size that [`expand`](crate::Tensor::expand) keeps.
pub const INFER: usize = usize::MAX;

/// A shape: an array, slice or `Vec` of sizes, or the size of a lone axis.
pub trait Shape: Sealed {
    #[doc(hidden)]
    fn sizes(&self) -> &[usize];
}

impl<const N: usize> Shape for [usize; N] {
    fn sizes(&self) -> &[usize] {
        self
    }
}

impl Shape for usize {
    fn sizes(&self) -> &[usize] {
        std::slice::from_ref(self)
    }
}

impl Shape for [usize] {
    fn sizes(&self) -> &[usize] {
        self
    }
}

impl Shape for Vec<usize> {
    fn sizes(&self) -> &[usize] {
        self
    }
}

impl Shape for Dims {
    fn sizes(&self) -> &[usize] {
        self
    }
}

impl<S: Shape + ?Sized> Shape for &S {
    fn sizes(&self) -> &[usize] {
        (**self).sizes()
    }
}

/// The number of an axis. A negative one counts from the end.
pub trait Axis: Copy + Sealed {
    #[doc(hidden)]
    fn signed(self) -> i64;
}

/// Several axes: one [`Axis`], an array, slice or `Vec` of them, or `..` for all.
pub trait Axes: Sealed {
    #[doc(hidden)]
    fn listed(&self, rank: usize) -> SmallVec<[i64; 5]>;

    #[doc(hidden)]
    fn are_kept(&self) -> bool {
        false
    }
}

/// Axes that a reduction keeps with size 1, like PyTorch's `keepdim`: `x.sum(Keep(-1))`.
#[derive(Clone, Copy, Debug)]
pub struct Keep<A>(pub A);

impl<A: Axes> Axes for Keep<A> {
    fn listed(&self, rank: usize) -> SmallVec<[i64; 5]> {
        self.0.listed(rank)
    }

    fn are_kept(&self) -> bool {
        true
    }
}

macro_rules! axis {
    ($($t:ty),*) => {$(
        impl Sealed for $t {}
        impl Axis for $t {
            fn signed(self) -> i64 {
                i64::try_from(self).unwrap_or(i64::MAX)
            }
        }
        impl Axes for $t {
            fn listed(&self, _: usize) -> SmallVec<[i64; 5]> {
                SmallVec::from_slice(&[self.signed()])
            }
        }
    )*};
}
axis!(i32, i64, isize, usize);

impl<A: Axis> Axes for [A] {
    fn listed(&self, _: usize) -> SmallVec<[i64; 5]> {
        self.iter().map(|axis| axis.signed()).collect()
    }
}

impl<A: Axis, const N: usize> Axes for [A; N] {
    fn listed(&self, rank: usize) -> SmallVec<[i64; 5]> {
        self[..].listed(rank)
    }
}

impl<A: Axis> Axes for Vec<A> {
    fn listed(&self, rank: usize) -> SmallVec<[i64; 5]> {
        self[..].listed(rank)
    }
}

impl Axes for std::ops::RangeFull {
    fn listed(&self, rank: usize) -> SmallVec<[i64; 5]> {
        (0..rank as i64).collect()
    }
}

impl<A: Axes + ?Sized> Axes for &A {
    fn listed(&self, rank: usize) -> SmallVec<[i64; 5]> {
        (**self).listed(rank)
    }

    fn are_kept(&self) -> bool {
        (**self).are_kept()
    }
}

/// The position of `axis` in `shape`.
#[track_caller]
pub fn resolve_axis(op: &str, axis: impl Axis, shape: &[usize]) -> usize {
    let (axis, rank) = (axis.signed(), shape.len() as i64);
    assert!((-rank..rank).contains(&axis), "{op}: shape {shape:?} has no axis {axis}");
    axis.rem_euclid(rank) as usize
}

/// The position that a new `axis` takes when it is inserted into `shape`.
#[track_caller]
pub(crate) fn resolve_new_axis(op: &str, axis: impl Axis, shape: &[usize]) -> usize {
    let (axis, rank) = (axis.signed(), shape.len() as i64 + 1);
    assert!((-rank..rank).contains(&axis), "{op}: shape {shape:?} has no place for an axis {axis}");
    axis.rem_euclid(rank) as usize
}

/// The positions of `axes` in `shape`, in the order given.
#[track_caller]
pub fn resolve_axes(op: &str, axes: impl Axes, shape: &[usize]) -> Dims {
    let mut resolved = Dims::default();
    for axis in axes.listed(shape.len()) {
        let axis = resolve_axis(op, axis, shape);
        assert!(!resolved.contains(&axis), "{op}: axis {axis} of shape {shape:?} is given twice");
        resolved.push(axis);
    }
    resolved
}

/// `shape` with size 1 on `axes`.
pub fn with_ones(shape: &[usize], axes: &[usize]) -> Dims {
    let mut kept = Dims::from_slice(shape);
    axes.iter().for_each(|&axis| kept[axis] = 1);
    kept
}

/// The shape that `a` and `b` broadcast to, by NumPy's rule.
#[track_caller]
pub fn broadcast(op: &str, a: &[usize], b: &[usize]) -> Dims {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Dims::from_slice(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *size == 1 {
            *size = other;
        } else if other != 1 && other != *size {
            panic!("{op}: shapes {a:?} and {b:?} do not broadcast");
        }
    }
    shape
}
