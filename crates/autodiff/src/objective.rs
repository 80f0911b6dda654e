//! What the expression in `forward!` may evaluate to.

use gradwright_tensor::Tensor;

use crate::runtime::cotangent::Cotangent;
use crate::runtime::pullback::Pullback;
use crate::runtime::sweep::Sweep;
use crate::{Detach, Param};

/// One loss, or an array or `Vec` of them. Only gradwright implements this trait.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a loss",
    note = "give a tensor, or an array or `Vec` of tensors"
)]
pub trait Losses: Clone {
    /// The losses, and whether they came as a sequence.
    #[doc(hidden)]
    fn listed(self) -> (Vec<Tensor>, bool);
}

impl Losses for Tensor {
    fn listed(self) -> (Vec<Tensor>, bool) {
        (vec![self], false)
    }
}

impl Losses for Param {
    fn listed(self) -> (Vec<Tensor>, bool) {
        Tensor::clone(&self).listed()
    }
}

impl Losses for Vec<Tensor> {
    fn listed(self) -> (Vec<Tensor>, bool) {
        (self, true)
    }
}

impl<const N: usize> Losses for [Tensor; N] {
    fn listed(self) -> (Vec<Tensor>, bool) {
        (self.into(), true)
    }
}

/// [`Losses`] with a value to hand back beside them, such as logits or a recurrent state.
#[derive(Clone, Debug)]
pub struct Loss<L = Tensor, A = ()> {
    losses: L,
    aux: A,
}

impl<L: Losses> Loss<L> {
    /// Wraps one loss or several.
    pub fn new(losses: L) -> Self {
        Self { losses, aux: () }
    }

    /// Adds the value that [`Outcome::aux`](crate::Outcome::aux) will hold, detached.
    pub fn aux<A: Detach>(self, value: A) -> Loss<L, A::Output> {
        Loss { losses: self.losses, aux: value.detached() }
    }

    #[doc(hidden)]
    pub fn __graph_fn_new(losses: L) -> (Self, Wrapped) {
        (Self::new(losses), Wrapped)
    }

    #[doc(hidden)]
    pub fn __graph_aux<A: Detach>(&self, value: A) -> (Loss<L, A::Output>, Wrapped) {
        (self.clone().aux(value), Wrapped)
    }
}

/// A [`Loss`] has the cotangent of the losses inside it.
#[derive(Clone)]
pub struct Wrapped;

impl Pullback for Wrapped {
    fn back(self, d_out: Cotangent, _: &mut Sweep<'_>, d_inputs: &mut [Cotangent]) {
        d_inputs[0] += d_out;
    }
}

/// The value of a `forward!` expression: [`Losses`], or a [`Loss`]. Only gradwright implements it.
#[diagnostic::on_unimplemented(
    message = "`forward!` needs a loss, but this is `{Self}`",
    note = "give a tensor, an array or `Vec` of tensors, or `Loss::new(loss).aux(other_values)`"
)]
pub trait Objective {
    /// What is handed back beside the losses.
    type Aux;

    #[doc(hidden)]
    fn into_parts(self) -> ((Vec<Tensor>, bool), Self::Aux);
}

#[diagnostic::do_not_recommend]
impl<L: Losses> Objective for L {
    type Aux = ();

    fn into_parts(self) -> ((Vec<Tensor>, bool), ()) {
        (self.listed(), ())
    }
}

#[diagnostic::do_not_recommend]
impl<L: Losses, A> Objective for Loss<L, A> {
    type Aux = A;

    fn into_parts(self) -> ((Vec<Tensor>, bool), A) {
        (self.losses.listed(), self.aux)
    }
}
