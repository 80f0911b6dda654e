//! Turning any value's tensors into constants.

use gradwright_tensor::Tensor;

use crate::Param;

/// A value that [`no_grad!`](crate::no_grad) and [`Loss::aux`](crate::Loss::aux) can hand back.
///
/// It covers tensors, numbers, and tuples, arrays, `Vec`s and `Option`s of those. Implement it for
/// a struct of your own by detaching each tensor field.
#[diagnostic::on_unimplemented(
    message = "gradwright cannot find the tensors in `{Self}` to detach them",
    note = "return a tuple, or implement `gradwright::Detach` for it"
)]
pub trait Detach {
    /// The value with constants in place of its tensors.
    type Output;

    /// Cuts every tensor from its gradient.
    fn detached(self) -> Self::Output;
}

macro_rules! tensors {
    ($($t:ty),*) => {$(
        impl Detach for $t {
            type Output = Tensor;
            fn detached(self) -> Tensor { self.detach() }
        }
    )*};
}
tensors!(Tensor, &Tensor, Param, &Param);

macro_rules! unchanged {
    ($($t:ty),*) => {$(
        impl Detach for $t {
            type Output = Self;
            fn detached(self) -> Self { self }
        }
    )*};
}
unchanged!((), bool, f32, f64, i32, i64, u8, u32, u64, usize, isize, String, &str);

impl<T: Detach> Detach for Option<T> {
    type Output = Option<T::Output>;
    fn detached(self) -> Self::Output {
        self.map(T::detached)
    }
}

impl<T: Detach> Detach for Vec<T> {
    type Output = Vec<T::Output>;
    fn detached(self) -> Self::Output {
        self.into_iter().map(T::detached).collect()
    }
}

impl<T: Detach, const N: usize> Detach for [T; N] {
    type Output = [T::Output; N];
    fn detached(self) -> Self::Output {
        self.map(T::detached)
    }
}

macro_rules! tuple {
    ($($t:ident $i:tt),*) => {
        impl<$($t: Detach),*> Detach for ($($t,)*) {
            type Output = ($($t::Output,)*);
            fn detached(self) -> Self::Output { ($(self.$i.detached(),)*) }
        }
    };
}
tuple!(A 0);
tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);
tuple!(A 0, B 1, C 2, D 3);
tuple!(A 0, B 1, C 2, D 3, E 4);
tuple!(A 0, B 1, C 2, D 3, E 4, F 5);

/// What `no_grad!` calls. The output is a parameter of its own, or a type that is not [`Detach`]
/// would be reported twice.
pub fn detach<T: Detach<Output = O>, O>(value: T) -> O {
    value.detached()
}
