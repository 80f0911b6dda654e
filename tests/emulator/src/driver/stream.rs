//! Streams and events: who has waited for whom.

use super::{Handles, Machine, Out, export, give};
use crate::error::{Result, refuse};
use crate::memory::{Clock, Stamp};
use crate::settings::SETTINGS;

const LEGACY_STREAM: usize = 1;
const NON_BLOCKING: u32 = 1;

pub struct Stream {
    pub device: usize,
    /// Whether it and the default stream wait for each other.
    blocking: bool,
    /// What will have finished when all its work has.
    clock: Clock,
}

impl Stream {
    pub fn new(device: usize, blocking: bool) -> Stream {
        Stream { device, blocking, clock: Clock::default() }
    }
}

pub struct Event {
    pub device: usize,
    clock: Clock,
    /// Whether a query has been told that it is not ready.
    polled: bool,
}

/// Whose memory a piece of work may touch.
#[derive(PartialEq)]
pub enum Reach {
    OwnDevice,
    AnyDevice,
}

impl Machine {
    /// The stream that a handle means on this thread, and its device.
    pub fn stream(&mut self, handle: usize) -> Result<(usize, usize)> {
        let current = self.current()?;
        let handle =
            if handle <= LEGACY_STREAM { self.devices[current].default_stream } else { handle };
        let device = self.streams.get(handle)?.device;
        self.healthy(device).map(|()| (handle, device))
    }

    /// The clock that the next command in a stream starts from.
    fn next_in(&mut self, handle: usize) -> Result<&mut Clock> {
        let &mut Stream { device, blocking, .. } = self.streams.get(handle)?;
        let default = self.devices[device].default_stream;
        let mut clock = self.host.clone();
        if handle == default {
            let others =
                self.streams.iter().filter(|other| other.device == device && other.blocking);
            others.for_each(|other| clock.join(&other.clock));
        } else if blocking {
            clock.join(&self.streams.get(default)?.clock);
        }
        let own = &mut self.streams.get(handle)?.clock;
        own.join(&clock);
        Ok(own)
    }

    /// Whether the next command in a stream may start before another stream of its device has ended.
    pub fn runs_beside_others(&mut self, stream: usize) -> Result<bool> {
        let (handle, device) = self.stream(stream)?;
        let clock = self.next_in(handle)?.clone();
        Ok(self
            .streams
            .iter()
            .any(|other| other.device == device && !clock.covers_all(&other.clock)))
    }

    /// Queues `work`, and runs it at once. Its failure is the device's, and so does not fail this call.
    pub fn queue(
        &mut self,
        stream: usize,
        reach: Reach,
        what: impl std::fmt::Display,
        work: impl FnOnce(&mut Machine, Stamp, &Clock) -> Result,
    ) -> Result {
        let (handle, device) = self.stream(stream)?;
        let clock = self.next_in(handle)?;
        let (stamp, clock) = (clock.advance(Handles::<Stream, 1>::index(handle)), clock.clone());
        self.nccl.note_work(device, &clock);
        if SETTINGS.is_dry && reach == Reach::OwnDevice {
            return Ok(());
        }
        self.global.begin((reach == Reach::OwnDevice).then_some(device), stamp, &clock);
        if let Err(error) = work(self, stamp, &clock) {
            self.fault(device, error.within(what));
        }
        Ok(())
    }

    /// Lets the host know that all which `clock` covers has finished.
    fn observe(&mut self, device: usize, clock: &Clock) {
        self.host.join(clock);
        if let Err(error) = self.pinned.settle(&self.host) {
            self.fault(device, error);
        }
    }

    fn wait(&mut self, device: usize, clock: &Clock) {
        if self.nccl.hangs_on(clock) {
            return;
        }
        self.counts.waits += usize::from(!self.host.covers_all(clock));
        self.observe(device, clock);
    }

    pub fn synchronize_stream(&mut self, stream: usize) -> Result {
        let (handle, device) = self.stream(stream)?;
        let clock = self.next_in(handle)?.clone();
        self.wait(device, &clock);
        self.healthy(device)
    }

    pub fn synchronize_device(&mut self, device: usize) {
        let mut clock = self.devices[device].orphaned_work.clone();
        let streams = self.streams.iter().filter(|stream| stream.device == device);
        streams.for_each(|stream| clock.join(&stream.clock));
        self.wait(device, &clock);
    }
}

export! {
    fn cuStreamCreate[machine](stream: Out<usize>, flags: u32) {
        let device = machine.current()?;
        if flags > NON_BLOCKING {
            return refuse!(InvalidValue, "unknown flags {flags:#x}");
        }
        give(stream, machine.streams.add(Stream::new(device, flags != NON_BLOCKING)))
    }

    fn cuStreamDestroy_v2[machine](stream: usize) {
        machine.current()?;
        let Stream { device, clock, .. } = machine.streams.get(stream)?;
        machine.devices[*device].orphaned_work.join(clock);
        machine.streams.remove(stream)
    }

    fn cuStreamSynchronize[machine](stream: usize) {
        machine.synchronize_stream(stream)
    }

    fn cuStreamWaitEvent[machine](stream: usize, event: usize, flags: u32) {
        let (stream, _) = machine.stream(stream)?;
        if flags != 0 {
            return refuse!(InvalidValue, "the flags must be 0");
        }
        let recorded = machine.events.get(event)?.clock.clone();
        machine.next_in(stream)?.join(&recorded);
        Ok(())
    }

    fn cuEventCreate[machine](event: Out<usize>, flags: u32) {
        let device = machine.current()?;
        if flags > 3 {
            return refuse!(InvalidValue, "unknown flags {flags:#x}");
        }
        give(event, machine.events.add(Event { device, clock: Clock::default(), polled: false }))
    }

    fn cuEventRecord[machine](event: usize, stream: usize) {
        let (stream, device) = machine.stream(stream)?;
        let clock = machine.next_in(stream)?.clone();
        let event = machine.events.get(event)?;
        if event.device != device {
            return refuse!(InvalidHandle, "the event and the stream belong to different contexts");
        }
        *event = Event { device, clock, polled: false };
        Ok(())
    }

    /// Work that the host has not waited for is done at the second query, so that callers meet both answers.
    fn cuEventQuery[machine](event: usize) {
        let event = machine.events.get(event)?;
        let (device, clock) = (event.device, event.clock.clone());
        let polled = std::mem::replace(&mut event.polled, true);
        machine.healthy(device)?;
        if !polled && !machine.host.covers_all(&clock) || machine.nccl.never_reaches(&clock) {
            return refuse!(NotReady, "the work before the event has not finished");
        }
        machine.observe(device, &clock);
        machine.healthy(device)
    }

    fn cuEventSynchronize[machine](event: usize) {
        machine.current()?;
        let event = machine.events.get(event)?;
        let (device, clock) = (event.device, event.clock.clone());
        machine.wait(device, &clock);
        machine.healthy(device)
    }

    fn cuEventDestroy_v2[machine](event: usize) {
        machine.current()?;
        machine.events.remove(event)
    }
}
