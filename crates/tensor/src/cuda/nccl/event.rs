//! A point in a stream.
#![allow(unsafe_code)]

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUresult};

use crate::cuda::card::{Card, Handle, checked, result_of};

/// The end of all the work that a stream had been given at some time.
pub struct Event {
    card: &'static Card,
    handle: Handle<sys::CUevent_st>,
}

impl Event {
    /// `stream` is one of the card's.
    pub(super) fn after(card: &'static Card, stream: sys::CUstream) -> Result<Self, String> {
        card.bind();
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: it writes one handle.
        let handle = result_of(null_mut(), |to| unsafe { sys::cuEventCreate(to, flags) })?;
        let event = Self { card, handle: Handle(handle) };
        // SAFETY: the event and the stream are alive, and of one context.
        checked(unsafe { sys::cuEventRecord(handle, stream) }).map(|()| event)
    }

    /// Has the later work of `stream` come after this point. The host does not wait.
    pub(super) fn hold_back(&self, stream: sys::CUstream) -> Result<(), String> {
        // SAFETY: both are alive. The event may be destroyed before the stream has passed it.
        checked(unsafe { sys::cuStreamWaitEvent(stream, self.handle.0, 0) })
    }

    /// Whether the card has yet to come here. One that has failed never will, and its next use says so.
    pub fn is_awaited(&self) -> bool {
        // SAFETY: the event is alive.
        self.card.try_bind().is_ok()
            && unsafe { sys::cuEventQuery(self.handle.0) } == CUresult::CUDA_ERROR_NOT_READY
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if self.card.try_bind().is_ok() {
            // SAFETY: nothing uses the handle again. A failure is the card's, and shows at its next use.
            unsafe { sys::cuEventDestroy_v2(self.handle.0) };
        }
    }
}
