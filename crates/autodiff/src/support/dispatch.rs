//! Finding a method's twin.
//!
//! Generated code calls `(&receiver).__peel().__peel().__peel().__twins().__graph_name(…)`, with a
//! fallback for `__graph_name` in scope. Each pair of traits here has one that matches by value and
//! one that needs a further `&`, so method resolution takes the first where it applies.

use std::any::type_name;
use std::borrow::Cow;
use std::cell::{Ref, RefMut};
use std::convert::identity;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::sync::{Arc, MutexGuard};

use gradwright_tensor::Tensor;

use crate::Param;
use crate::ops::Twins;
use crate::runtime::pullback::{Plain, RecordsItself};

/// Removes one pointer. Without this the fallback would match the pointer itself.
pub trait Peel {
    /// What it points to.
    type Inner;
    /// Follows the pointer.
    fn __peel(self) -> Self::Inner;
}

macro_rules! pointer {
    ($inner:ty = $wrap:path: $($pointer:ty),*) => {$(
        impl<'a, T: ?Sized> Peel for &'a $pointer {
            type Inner = $inner;
            fn __peel(self) -> $inner {
                $wrap(&**self)
            }
        }

        impl<'a, T: ?Sized> Peel for Owned<'a, $pointer> {
            type Inner = Owned<'a, T>;
            fn __peel(self) -> Owned<'a, T> {
                Owned(self.0)
            }
        }
    )*};
}
pointer!(&'a T = identity: &mut T, Ref<'_, T>, RefMut<'_, T>, MutexGuard<'_, T>);
pointer!(Owned<'a, T> = Owned: Box<T>, Rc<T>, Arc<T>);

/// What a `Box`, `Rc` or `Arc` holds. A trait may be implemented for the pointer too, and differently.
/// Only the plain call finds the right one, so graph methods record themselves here.
pub struct Owned<'a, T: ?Sized>(&'a T);

impl<'a, T: ?Sized> Peel for Owned<'_, &'a T> {
    type Inner = Owned<'a, T>;
    fn __peel(self) -> Owned<'a, T> {
        Owned(self.0)
    }
}

impl<'a> Peel for &'a Cow<'_, Tensor> {
    type Inner = &'a Tensor;
    fn __peel(self) -> &'a Tensor {
        self
    }
}

impl<'a, T: ?Sized> Peel for &&'a T {
    type Inner = &'a T;
    fn __peel(self) -> &'a T {
        self
    }
}

/// Leaves alone what is no pointer.
pub trait Peeled: Sized {
    /// Returns the reference.
    fn __peel(&mut self) -> Self;
}

impl<T: ?Sized> Peeled for &T {
    fn __peel(&mut self) -> Self {
        self
    }
}

impl<T: ?Sized> Peeled for Owned<'_, T> {
    fn __peel(&mut self) -> Self {
        Self(self.0)
    }
}

/// Sends a tensor or parameter to the twins of [`Tensor`]'s methods.
pub trait TensorReceiver<'a> {
    /// The twins.
    fn __twins(self) -> Twins<'a>;
}

impl<'a> TensorReceiver<'a> for &'a Tensor {
    fn __twins(self) -> Twins<'a> {
        Twins(self)
    }
}

impl<'a> TensorReceiver<'a> for &'a Param {
    fn __twins(self) -> Twins<'a> {
        Twins(self)
    }
}

impl<'a, T> TensorReceiver<'a> for Owned<'a, T>
where
    &'a T: TensorReceiver<'a>,
{
    fn __twins(self) -> Twins<'a> {
        self.0.__twins()
    }
}

/// Leaves alone any other receiver that has a size, which carries its own twins.
pub trait Unwrapped: Sized {
    /// Returns the reference.
    fn __twins(&self) -> Self;
}

impl<T> Unwrapped for &T {
    fn __twins(&self) -> Self {
        self
    }
}

/// A `dyn` value, a slice or an [`Owned`] value, on which no trait's twin can be called. Its graph methods record themselves.
pub struct Unsized<'a, T: ?Sized>(pub(super) &'a T);

/// Wraps the receivers that are left.
pub trait Wrapped<'a, T: ?Sized> {
    /// The wrapper.
    fn __twins(&mut self) -> Unsized<'a, T>;
}

impl<'a, T: ?Sized> Wrapped<'a, T> for &'a T {
    fn __twins(&mut self) -> Unsized<'a, T> {
        Unsized(self)
    }
}

impl<'a, T: ?Sized> Wrapped<'a, T> for Owned<'a, T> {
    fn __twins(&mut self) -> Unsized<'a, T> {
        Unsized(self.0)
    }
}

/// What `__twins` returns.
pub trait Receiver {
    /// What stands for the pullback of a method that has no twin there.
    type Fallback;
}

impl<T: ?Sized> Receiver for &T {
    type Fallback = Plain;
}

impl<T: ?Sized> Receiver for Unsized<'_, T> {
    type Fallback = RecordsItself;
}

/// A name that is no op's is looked up on the tensor, where a graph trait of the user's may have it.
impl<'a> Deref for Twins<'a> {
    type Target = &'a Tensor;
    fn deref(&self) -> &&'a Tensor {
        &self.0
    }
}

impl DerefMut for Twins<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// Panics unless the enum `Twin` belongs to `function`. One import can bring a plain function
/// together with the enum of a graph function of the same name, from a glob.
#[track_caller]
pub fn expect_own_twin<Twin, F>(_function: &F) {
    let (function, twin) = (type_name::<F>(), type_name::<Twin>());
    assert!(
        function
            .strip_prefix(twin)
            .is_some_and(|generics| generics.is_empty() || generics.starts_with('<')),
        "`{function}` has no backward, and hides the graph function `{twin}`. Mark it #[graph], or \
         give it another name"
    );
}

/// Panics if a plain inherent method hides a trait's graph method, but nothing hides its twin:
/// a pass would then run other code than inference does. Each pair is `Self::…` and the trait's.
#[inline]
#[track_caller]
pub fn expect_unhidden([method, of_trait]: [&str; 2], [twin, twin_of_trait]: [&str; 2]) {
    assert!(
        method == of_trait || twin != twin_of_trait,
        "`{method}` has no backward, and hides the graph method `{of_trait}`. Mark it #[graph], or \
         give it another name"
    );
}
