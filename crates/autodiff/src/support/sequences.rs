//! The twins of the slice methods that pick one item.

use crate::runtime::cotangent::Cotangent;
use crate::runtime::pullback::Pullback;
use crate::runtime::sweep::Sweep;

/// The pullback of picking the item at a position.
#[derive(Clone)]
pub struct Picked(usize);

impl Pullback for Picked {
    fn back(self, d_out: Cotangent, _: &mut Sweep<'_>, d_inputs: &mut [Cotangent]) {
        d_inputs[0][self.0] += d_out;
    }
}

/// Twins for slices, arrays and `Vec`s.
pub trait SequenceTwins<T>: AsRef<[T]> {
    /// The twin of `get`, for a position.
    fn __graph_get(&self, position: usize) -> (Option<&T>, Picked) {
        (self.as_ref().get(position), Picked(position))
    }

    /// The twin of `first`.
    fn __graph_first(&self) -> (Option<&T>, Picked) {
        self.__graph_get(0)
    }

    /// The twin of `last`.
    fn __graph_last(&self) -> (Option<&T>, Picked) {
        self.__graph_get(self.as_ref().len().saturating_sub(1))
    }
}

impl<T> SequenceTwins<T> for [T] {}
impl<T> SequenceTwins<T> for Vec<T> {}
impl<T, const N: usize> SequenceTwins<T> for [T; N] {}
