//! Convolution and pooling.

mod convolution;
mod pooling;
mod transposed;

pub use convolution::Convolution;
pub use pooling::Pooling;

/// A size for each of `N` spatial axes: an array, or one `usize` for all.
pub trait Sizes<const N: usize>: Copy + sealed::Sealed {
    #[doc(hidden)]
    fn per_axis(self) -> [usize; N];
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for usize {}
    impl<const N: usize> Sealed for [usize; N] {}
}

impl<const N: usize> Sizes<N> for usize {
    fn per_axis(self) -> [usize; N] {
        [self; N]
    }
}

impl<const N: usize> Sizes<N> for [usize; N] {
    fn per_axis(self) -> [usize; N] {
        self
    }
}

#[track_caller]
fn positive<const N: usize>(what: &str, sizes: impl Sizes<N>) -> [usize; N] {
    let sizes = sizes.per_axis();
    assert!(!sizes.contains(&0), "{what}: must be at least 1, not {sizes:?}");
    sizes
}
