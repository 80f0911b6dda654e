//! Copies between the host and a card. An upload goes through pinned memory, so it does not wait.
//!
//! A large upload has a stream of its own, and runs beside the work that was queued before it. So it
//! must not write to a block which that work still uses. Each one that follows new work ends an
//! *epoch* with an event, and takes a block from before the epoch that it ends. In a loop of steps,
//! the batches then take turns in two blocks.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;
use std::ptr::null_mut;

use cudarc::driver::sys;

use super::card::{Card, Handle, checked, result_of};
use super::memory::{Allocator, Block};

/// A smaller upload is over sooner than two streams could meet.
const LEAST_OVERLAPPED: usize = 64 << 10;
const SMALL_RING_BYTES: usize = 8 << 20;
const LARGE_RING_BYTES: usize = 64 << 20;
/// Each upload in flight holds an event.
const MOST_IN_FLIGHT: usize = 1024;

type Event = Handle<sys::CUevent_st>;

fn new_event() -> Result<Event, String> {
    let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
    // SAFETY: it writes one handle.
    result_of(null_mut(), |to| unsafe { sys::cuEventCreate(to, flags) }).map(Handle)
}

pub(super) struct Uploads {
    card: &'static Card,
    allocator: &'static Allocator,
    /// On the card's own stream.
    small: Ring,
    large: Ring,
    epoch: u64,
    /// The card's launches when it began.
    launches: u64,
    /// On the card's own stream, where the epoch before began, and where this one did.
    starts: [Event; 2],
}

impl Uploads {
    pub fn new(card: &'static Card, allocator: &'static Allocator) -> Result<Self, String> {
        let (own, flags) = (card.bind(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: it writes one handle.
        let other = result_of(null_mut(), |to| unsafe { sys::cuStreamCreate(to, flags) })?;
        let (small, large) =
            (Ring::new(own, SMALL_RING_BYTES)?, Ring::new(other, LARGE_RING_BYTES)?);
        let starts = [new_event()?, new_event()?];
        Ok(Self { card, allocator, small, large, epoch: 0, launches: 0, starts })
    }

    /// A block that holds `bytes` for all later work on the card, which has had so many `launches`.
    #[track_caller]
    pub fn send(&mut self, bytes: &[u8], launches: u64) -> Result<Block, String> {
        let own = self.card.bind();
        if bytes.len() < LEAST_OVERLAPPED {
            let block = self.allocator.allocate(bytes.len());
            return self.small.upload(block.address, bytes).map(|()| block);
        }
        if std::mem::replace(&mut self.launches, launches) != launches {
            self.next_epoch(own)?;
        }
        let (block, freed) =
            self.allocator.allocate_rested(bytes.len(), self.epoch.saturating_sub(1));
        if let Some(freed) = freed {
            if freed == self.epoch {
                self.next_epoch(own)?;
            }
            let after = self.starts[usize::from(freed + 1 == self.epoch)];
            // SAFETY: streams and events are never destroyed.
            checked(unsafe { sys::cuStreamWaitEvent(self.large.stream.0, after.0, 0) })?;
        }
        self.large.upload(block.address, bytes)?;
        let (_, done) = self.large.in_flight.back().expect("there was a piece");
        // SAFETY: as above.
        checked(unsafe { sys::cuStreamWaitEvent(own, done.0, 0) }).map(|()| block)
    }

    /// The count moves first, so the event follows all work on a block that was freed before it.
    fn next_epoch(&mut self, own: sys::CUstream) -> Result<(), String> {
        self.epoch = self.allocator.next_epoch();
        self.starts.reverse();
        // SAFETY: streams and events are never destroyed. A wait that is queued keeps the old record.
        checked(unsafe { sys::cuEventRecord(self.starts[1].0, own) })
    }
}

/// Pinned memory that the uploads of one stream pass through in turn.
struct Ring {
    stream: Handle<sys::CUstream_st>,
    start: Handle<std::ffi::c_void>,
    size: usize,
    /// Where the next piece goes.
    head: usize,
    /// The pieces that the card may still be reading, oldest first, each with the event after its copy.
    in_flight: VecDeque<(Range<usize>, Event)>,
    spare_events: Vec<Event>,
}

impl Ring {
    fn new(stream: sys::CUstream, size: usize) -> Result<Self, String> {
        // SAFETY: it writes one pointer.
        let start = result_of(null_mut(), |to| unsafe { sys::cuMemHostAlloc(to, size, 0) })?;
        Ok(Self {
            stream: Handle(stream),
            start: Handle(start),
            size,
            head: 0,
            in_flight: VecDeque::new(),
            spare_events: Vec::new(),
        })
    }

    /// Starts a copy of `bytes` to a block on the card that has room for them at `address`.
    fn upload(&mut self, address: u64, bytes: &[u8]) -> Result<(), String> {
        let (stream, most) = (self.stream.0, self.size / 8);
        for (piece, address) in bytes.chunks(most).zip((address..).step_by(most)) {
            let place = self.make_room(piece.len())?;
            let event = self.spare_events.pop().map_or_else(new_event, Ok)?;
            // SAFETY: `place` lies in the ring, and no copy still reads it.
            unsafe {
                let pinned = self.start.0.byte_add(place.start);
                pinned.cast::<u8>().copy_from_nonoverlapping(piece.as_ptr(), piece.len());
                checked(sys::cuMemcpyHtoDAsync_v2(address, pinned, piece.len(), stream))?;
                checked(sys::cuEventRecord(event.0, stream))?;
            }
            self.in_flight.push_back((place, event));
        }
        Ok(())
    }

    /// Waits only if the card is a whole ring behind.
    fn make_room(&mut self, length: usize) -> Result<Range<usize>, String> {
        let start = if self.head + length <= self.size { self.head } else { 0 };
        let place = start..start + length;
        let overlaps =
            |(other, _): &(Range<usize>, _)| other.start < place.end && place.start < other.end;
        let too_many = (self.in_flight.len() >= MOST_IN_FLIGHT).then_some(0);
        if let Some(newest) = self.in_flight.iter().rposition(overlaps).or(too_many) {
            // SAFETY: the event has been recorded, and is never destroyed.
            checked(unsafe { sys::cuEventSynchronize(self.in_flight[newest].1.0) })?;
            self.spare_events.extend(self.in_flight.drain(..=newest).map(|(_, event)| event));
        }
        self.head = place.end.next_multiple_of(256);
        Ok(place)
    }
}

/// Fills `bytes` from a block on the card that has as many at `address`, after all earlier work.
#[track_caller]
pub(super) fn download(card: &Card, address: u64, bytes: &mut [u8]) {
    if !bytes.is_empty() {
        // SAFETY: `bytes` is ours until the wait below has ended the copy.
        card.expect(checked(unsafe {
            sys::cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), address, bytes.len(), card.bind())
        }));
    }
    card.wait();
}
