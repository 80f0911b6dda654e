//! Keeping the inputs of a recomputed call in host memory until its replay.

use std::any::Any;
use std::cell::Cell;
use std::ops::Deref;

use gradwright_tensor::internal::{Fingerprint, Origin, set_tag, tag};
use gradwright_tensor::{Device, Tensor};

use crate::recording;

thread_local! {
    static OFFLOADS: Cell<bool> = const { Cell::new(false) };
}

/// Runs `run`. If `offloads`, each `#[graph(recompute)]` call that it makes on this thread keeps its
/// tensor arguments in host memory, and sends them back to their device for the backward pass.
///
/// No result changes. It covers arguments that are a tensor, or an `Option`, slice or `Vec` of those.
pub fn with_offload<R>(offloads: bool, run: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            OFFLOADS.set(self.0);
        }
    }
    let _restore = Restore(OFFLOADS.replace(offloads));
    run()
}

/// The copy of one argument of a recomputed call.
pub struct Kept<T> {
    value: T,
    /// Where each of its tensors belongs, if they have been offloaded.
    devices: Vec<Device>,
}

/// A kept argument, with its tensors where they belong.
pub enum Lent<'a, T> {
    AsKept(&'a T),
    BroughtBack(Box<T>),
}

impl<T: 'static> Kept<T> {
    /// Keeps `value`, inside a pass.
    #[track_caller]
    pub fn new(mut value: T) -> Self {
        let will_replay = || recording::with(|r| r.progress.saving && !r.progress.naming);
        let mut devices = Vec::new();
        if OFFLOADS.get() && will_replay() {
            for x in tensors_in(&mut value) {
                devices.push(x.device());
                park(x);
            }
        }
        Self { value, devices }
    }

    /// The argument for a replay.
    pub fn lend(&self) -> Lent<'_, T> {
        if self.devices.is_empty() {
            return Lent::AsKept(&self.value);
        }
        let mut copy = copy_of(&self.value);
        for (x, &device) in tensors_in(&mut *copy).iter_mut().zip(&self.devices) {
            *x = moved(x, device);
        }
        Lent::BroughtBack(copy.downcast().expect("it is a copy"))
    }
}

impl<T> Deref for Lent<'_, T> {
    type Target = T;
    fn deref(&self) -> &T {
        match self {
            Self::AsKept(value) => value,
            Self::BroughtBack(value) => value,
        }
    }
}

fn tensors_in(value: &mut dyn Any) -> &mut [Tensor] {
    if value.is::<Tensor>() {
        value.downcast_mut().map(std::slice::from_mut)
    } else if value.is::<Option<Tensor>>() {
        value.downcast_mut().map(Option::as_mut_slice)
    } else {
        value.downcast_mut().map(Vec::<Tensor>::as_mut_slice)
    }
    .unwrap_or_default()
}

/// A clone of a value in which [`tensors_in`] finds tensors.
fn copy_of(value: &dyn Any) -> Box<dyn Any> {
    fn if_it_is<T: Any + Clone>(value: &dyn Any) -> Option<Box<dyn Any>> {
        Some(Box::new(value.downcast_ref::<T>()?.clone()))
    }
    (if_it_is::<Tensor>(value).or_else(|| if_it_is::<Option<Tensor>>(value)))
        .or_else(|| if_it_is::<Vec<Tensor>>(value))
        .expect("it holds tensors")
}

#[track_caller]
fn park(x: &mut Tensor) {
    if x.device() == Device::Cpu || matches!(tag(x).origin, Origin::Param(_)) {
        return;
    }
    let layout = |x: &Tensor| Fingerprint::of_result(x, [x].into_iter()).known;
    let on_host = moved(x, Device::Cpu);
    // A part of a larger tensor would come back in another layout, and the replay round otherwise.
    if layout(&on_host) == layout(x) {
        *x = on_host;
    }
}

/// The same value of the same pass, on `device`.
#[track_caller]
fn moved(x: &Tensor, device: Device) -> Tensor {
    let mut moved = x.to(device);
    set_tag(&mut moved, tag(x));
    moved
}
