//! Moving tensors between devices, and refusing to mix them.

use std::borrow::Cow;

use super::{Device, faults};
use crate::Tensor;
use crate::backend::Backend;
use crate::copy::row_major;
use crate::layout::{Layout, is_dense};
use crate::tag::{Origin, ParamTag};

impl Tensor {
    /// Where the elements are.
    #[inline]
    pub fn device(&self) -> Device {
        self.storage.device()
    }

    /// The same values on `device`. Nothing is copied if they are there already.
    #[track_caller]
    pub fn to(&self, device: Device) -> Tensor {
        let mut moved = self.on(device).into_owned().derived_from(&[self]);
        moved.tag.samples = self.tag.samples;
        moved
    }

    #[inline]
    pub(crate) fn backend(&self) -> &'static dyn Backend {
        self.storage.backend()
    }

    /// The size of the elements, each counted once.
    pub(crate) fn distinct_bytes(&self) -> u64 {
        (self.layout.unrepeated().numel() * self.dtype().bytes()) as u64
    }

    #[inline]
    pub(crate) fn is_on_host(&self) -> bool {
        self.device() == Device::Cpu
    }

    /// The values on the host. For a device this waits, and panics if one of its checks failed.
    #[inline]
    #[track_caller]
    pub(crate) fn read(&self) -> Cow<'_, Tensor> {
        if self.is_on_host() {
            return Cow::Borrowed(self);
        }
        let on_host = self.transferred(|x| self.backend().download(x));
        faults::raise(self.device());
        Cow::Owned(on_host)
    }

    /// The values on `device`, with any tag.
    #[inline]
    #[track_caller]
    pub(crate) fn on(&self, device: Device) -> Cow<'_, Tensor> {
        match device {
            _ if device == self.device() => Cow::Borrowed(self),
            Device::Cpu => self.read(),
            _ => Cow::Owned(self.read().transferred(|x| device.backend().upload(x))),
        }
    }

    /// Sends each element once, and keeps their order in memory if they are dense.
    fn transferred(&self, send: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
        let distinct = self.view(self.layout.unrepeated());
        let is_ready = is_dense(&distinct.layout) && distinct.numel() > 0;
        let sent = send(&if is_ready { distinct } else { row_major(&distinct) });
        let layout: Layout =
            sent.layout.broadcast(self.shape()).expect("only repeats were left out");
        sent.view(layout)
    }

    /// Whether any op takes it beside tensors on a device: one constant number on the host.
    pub(crate) fn is_number(&self) -> bool {
        let is_constant = matches!(
            self.tag.origin,
            Origin::Constant | Origin::Gradient | Origin::Param(ParamTag { frozen: true, .. })
        );
        self.is_on_host() && self.rank() == 0 && is_constant
    }

    #[inline]
    #[track_caller]
    pub(crate) fn expect_beside(&self, op: &str, other: &Tensor) {
        if self.device() != other.device() {
            refuse_mix(op, self, other);
        }
    }
}

impl Device {
    /// The device of an elementwise op, whose inputs must all be there or be numbers.
    #[inline]
    #[track_caller]
    pub(crate) fn for_op(op: &str, inputs: &[&Tensor]) -> Self {
        let Some(lead) = inputs.iter().find(|x| !x.is_on_host()) else { return Self::Cpu };
        for other in inputs.iter().filter(|x| !x.is_number()) {
            lead.expect_beside(op, other);
        }
        lead.device()
    }
}

#[cold]
#[track_caller]
fn refuse_mix(op: &str, a: &Tensor, b: &Tensor) -> ! {
    panic!(
        "{op}: devices differ: {:?} on {} and {:?} on {}; move a tensor with `.to(device)`, or a \
         model with `set_device`",
        a.shape(),
        a.device(),
        b.shape(),
        b.device()
    )
}
