//! The traits that give a model's parameters their names.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use gradwright_tensor::internal::is_same_view;
use gradwright_tensor::{DType, Device, Tensor};

use super::names::unknown_name;
use super::visit::{Visitor, VisitorMut};
use crate::{Buffer, Mode, Param};

/// Read access to named parameters: any [`Module`], a reference to one, or a tuple of those.
///
/// Names are PyTorch's: fields and positions joined by dots, such as `blocks.1.weight`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a module",
    note = "add `#[derive(Module)]` to it"
)]
pub trait Params {
    #[doc(hidden)]
    fn visit<'a>(&'a self, visitor: &mut Visitor<'a>);

    /// Every parameter, in declaration order.
    fn named_params(&self) -> Vec<(String, &Param)> {
        walk(self).params
    }

    /// Every buffer, in declaration order.
    fn named_buffers(&self) -> Vec<(String, &Buffer)> {
        walk(self).buffers
    }

    /// The parameter of this name. Panics, naming the nearest one, if there is none.
    #[track_caller]
    fn param(&self, name: &str) -> &Param {
        let mut visitor = Visitor::towards(name);
        self.visit(&mut visitor);
        match find(visitor.params, name) {
            Some(param) => param,
            None => unknown_name(name, self.named_params().iter().map(|(known, _)| known.as_str())),
        }
    }

    /// The number of values in all parameters.
    fn param_count(&self) -> usize {
        self.named_params().iter().map(|(_, param)| param.numel()).sum()
    }
}

/// A model, or part of one. Implement it with `#[derive(Module)]`.
///
/// [`Param`] and [`Buffer`] are modules, and so are a `Vec`, array, tuple, `Option`, `Box` or
/// `BTreeMap` of modules.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a module",
    note = "add `#[derive(Module)]` to it"
)]
pub trait Module: Params {
    #[doc(hidden)]
    fn visit_mut<'a>(&'a mut self, visitor: &mut VisitorMut<'a>);

    /// Every parameter, in declaration order.
    fn named_params_mut(&mut self) -> Vec<(String, &mut Param)> {
        walk_mut(self).params
    }

    /// The parameter of this name. Panics, naming the nearest one, if there is none.
    #[track_caller]
    fn param_mut(&mut self, name: &str) -> &mut Param {
        // A wrong name panics here, while all names can still be listed.
        self.param(name);
        let mut visitor = VisitorMut::towards(name);
        self.visit_mut(&mut visitor);
        find(visitor.params, name).expect("both walks give the same names")
    }

    /// Keeps the module as it is. Its parameters get no gradient, though earlier layers still do,
    /// and its layers with running statistics evaluate.
    fn freeze(&mut self) {
        set_frozen(walk_mut(self), true);
    }

    /// Undoes [`freeze`](Self::freeze).
    fn unfreeze(&mut self) {
        set_frozen(walk_mut(self), false);
    }

    /// Keeps this module in evaluation mode even inside a training pass.
    fn pin_eval(&mut self) {
        walk_mut(self).modes.into_iter().for_each(|(_, mode)| mode.is_pinned = true);
    }

    /// Undoes [`pin_eval`](Self::pin_eval).
    fn unpin_eval(&mut self) {
        walk_mut(self).modes.into_iter().for_each(|(_, mode)| mode.is_pinned = false);
    }

    /// Converts every parameter and every float buffer to a float `dtype`.
    #[track_caller]
    fn set_dtype(&mut self, dtype: DType) {
        assert!(dtype.is_float(), "set_dtype: needs f32 or f64, not {dtype}");
        let all = walk_mut(self);
        for (_, param) in all.params {
            param.update(|value| *value = value.to_dtype(dtype));
        }
        for (_, buffer) in all.buffers.iter().filter(|(_, b)| b.get().dtype().is_float()) {
            buffer.set(buffer.get().to_dtype(dtype));
        }
    }

    /// Moves every parameter and every buffer to `device`. An optimizer's state follows at its next
    /// step.
    #[track_caller]
    fn set_device(&mut self, device: Device) {
        let all = walk_mut(self);
        all.params.into_iter().for_each(|(_, param)| param.move_to(device));
        all.buffers.iter().for_each(|(_, buffer)| buffer.set(buffer.get().to(device)));
    }

    /// Takes the parameter and buffer values of a module with the same names and shapes, on any device.
    #[track_caller]
    fn copy_from(&mut self, source: &Self)
    where
        Self: Sized,
    {
        blend("copy_from", self, source, None);
    }

    /// Moves each parameter and float buffer the fraction `weight` of the way to that of `source`,
    /// as for a target network or a moving average. Other buffers are copied.
    #[track_caller]
    fn lerp_from(&mut self, source: &Self, weight: f64)
    where
        Self: Sized,
    {
        blend("lerp_from", self, source, Some(weight));
    }
}

/// Starts from the nearer end, so that both ends are exact and equal values stay as they are.
#[track_caller]
fn lerp(old: &Tensor, new: &Tensor, weight: Option<f64>) -> Tensor {
    let new = &new.to(old.device());
    let Some(weight) = weight.filter(|_| old.dtype().is_float()) else { return new.clone() };
    if is_same_view(old, new) {
        return old.clone();
    }
    assert!(
        !old.dtype().is_half(),
        "a running average in {} would round each small change away. Keep the average in f32",
        old.dtype()
    );
    let gap = new - old;
    let moved = if weight < 0.5 { gap * weight + old } else { gap * (weight - 1.0) + new };
    // The gap between equal infinities, as in a mask, is a NaN.
    old.eq(new).choose(old, &moved)
}

fn set_frozen(all: VisitorMut<'_>, frozen: bool) {
    let module_of = |name: &str| name.rsplit_once('.').map_or("", |(module, _)| module).to_owned();
    let with_buffers: BTreeSet<_> = all.buffers.iter().map(|(name, _)| module_of(name)).collect();
    all.params.into_iter().for_each(|(_, param)| param.set_frozen(frozen));
    for (name, mode) in all.modes {
        mode.is_frozen = frozen && with_buffers.contains(&module_of(&name));
    }
}

fn walk<M: Params + ?Sized>(module: &M) -> Visitor<'_> {
    let mut visitor = Visitor::default();
    module.visit(&mut visitor);
    visitor
}

fn walk_mut<M: Module + ?Sized>(module: &mut M) -> VisitorMut<'_> {
    let mut visitor = VisitorMut::default();
    module.visit_mut(&mut visitor);
    visitor
}

fn find<P>(params: Vec<(String, P)>, name: &str) -> Option<P> {
    params.into_iter().find(|(known, _)| known == name).map(|(_, param)| param)
}

#[track_caller]
fn blend<M: Module>(op: &str, target: &mut M, source: &M, weight: Option<f64>) {
    let (ours, theirs) = (signature(target), signature(source));
    if let Some(at) = (0..ours.len().max(theirs.len())).find(|&i| ours.get(i) != theirs.get(i)) {
        let [ours, theirs] = [&ours, &theirs].map(|all| all.get(at).map_or("nothing", |s| s));
        panic!("{op}: this module has {ours} where the source has {theirs}");
    }
    let (target, source) = (walk_mut(target), walk(source));
    for ((_, old), (_, new)) in target.params.into_iter().zip(source.params) {
        old.set(lerp(old, new, weight));
        let steps = new.life().private_steps().clone();
        old.life().inherit(steps);
    }
    for ((_, old), (_, new)) in target.buffers.into_iter().zip(source.buffers) {
        old.set(lerp(&old.get(), &new.get(), weight));
    }
}

fn signature(module: &impl Params) -> Vec<String> {
    let all = walk(module);
    let params = all.params.into_iter().map(|(name, param)| (name, param.detach()));
    let buffers = all.buffers.into_iter().map(|(name, buffer)| (name, buffer.get()));
    params
        .chain(buffers)
        .map(|(name, t)| format!("`{name}` {} {:?}", t.dtype(), t.shape()))
        .collect()
}

/// Implements both traits, given the body of each.
macro_rules! module {
    ([$($generics:tt)*] $type:ty, |$this:ident, $visitor:ident| $read:expr, $write:expr) => {
        impl<$($generics)*> Params for $type {
            fn visit<'a>(&'a $this, $visitor: &mut Visitor<'a>) { $read }
        }
        impl<$($generics)*> Module for $type {
            fn visit_mut<'a>(&'a mut $this, $visitor: &mut VisitorMut<'a>) { $write }
        }
    };
}

module!([] Param, |self, v| v.param(self), v.param(self));
module!([] Buffer, |self, v| v.buffer(self), v.buffer(self));
module!([] Mode, |self, v| v.mode(self), v.mode(self));
module!([M: Module + ?Sized] Box<M>, |self, v| (**self).visit(v), (**self).visit_mut(v));
module!([M: Module + ?Sized] &mut M, |self, v| (**self).visit(v), (**self).visit_mut(v));
module!([M: Module] Vec<M>, |self, v| self[..].visit(v), self[..].visit_mut(v));
module!([M: Module, const N: usize] [M; N], |self, v| self[..].visit(v), self[..].visit_mut(v));
module!(
    [M: Module] Option<M>,
    |self, v| self.iter().for_each(|module| module.visit(v)),
    self.iter_mut().for_each(|module| module.visit_mut(v))
);
module!(
    [M: Module] [M],
    |self, v| v.positions(self.len()).for_each(|i| v.child(i, |v| self[i].visit(v))),
    {
        let positions = v.positions(self.len());
        let modules = positions.clone().zip(&mut self[positions]);
        modules.for_each(|(i, module)| v.child(i, |v| module.visit_mut(v)))
    }
);
module!(
    [K: Display, M: Module] BTreeMap<K, M>,
    |self, v| self.iter().for_each(|(key, module)| v.child(key, |v| module.visit(v))),
    self.iter_mut().for_each(|(key, module)| v.child(key, |v| module.visit_mut(v)))
);

impl<M: Params + ?Sized> Params for &M {
    fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
        (**self).visit(visitor);
    }
}

macro_rules! tuple {
    ($($m:ident $i:tt),*) => {
        impl<$($m: Params),*> Params for ($($m,)*) {
            fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
                $(visitor.child($i, |visitor| self.$i.visit(visitor));)*
            }
        }
        impl<$($m: Module),*> Module for ($($m,)*) {
            fn visit_mut<'a>(&'a mut self, visitor: &mut VisitorMut<'a>) {
                $(visitor.child($i, |visitor| self.$i.visit_mut(visitor));)*
            }
        }
    };
}
tuple!(A 0);
tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);
tuple!(A 0, B 1, C 2, D 3);
tuple!(A 0, B 1, C 2, D 3, E 4);
tuple!(A 0, B 1, C 2, D 3, E 4, F 5);
