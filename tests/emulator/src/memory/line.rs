//! 64 bytes of global memory, with their history. A `u64` here has one bit for each byte.

use super::{Access, Clock, POISON, Stamp};
use crate::settings::SETTINGS;

pub const LINE: usize = 64;

/// The work that is running, and how far it has come.
#[derive(Default)]
pub struct Now {
    pub stamp: Stamp,
    pub finished: Clock,
    /// Whether to look for races between the warps of this launch.
    pub finds_races: bool,
    /// A turn is one warp's run from one barrier to the next. This is the present one.
    pub turn: u64,
    pub first_turn_since_barrier: u64,
    pub first_turn_of_block: u64,
    pub first_turn_of_launch: u64,
}

#[derive(Clone, Copy)]
pub struct Line {
    pub data: [u8; LINE],
    pub initialised: u64,
    last_write: Stamp,
    /// The last reads by two streams that have not waited for each other.
    last_reads: [Stamp; 2],
    turn: u64,
    read: Touched,
    written: Touched,
}

/// The bytes that the present launch has read, or has written.
#[derive(Clone, Copy, Default)]
struct Touched {
    by_warp: u64,
    by_other_warps_since_barrier: u64,
    by_block: u64,
    by_other_blocks: u64,
}

impl Touched {
    /// Brings up to date what was recorded in an earlier turn.
    #[inline]
    fn age(&mut self, turn: u64, now: &Now) {
        *self = if turn < now.first_turn_of_launch {
            Touched::default()
        } else if turn < now.first_turn_of_block {
            Touched { by_other_blocks: self.by_other_blocks | self.by_block, ..Touched::default() }
        } else if turn < now.first_turn_since_barrier {
            Touched { by_warp: 0, by_other_warps_since_barrier: 0, ..*self }
        } else {
            let by_other_warps_since_barrier = self.by_other_warps_since_barrier | self.by_warp;
            Touched { by_warp: 0, by_other_warps_since_barrier, ..*self }
        }
    }

    fn unordered(&self) -> u64 {
        self.by_other_blocks | self.by_other_warps_since_barrier
    }

    fn add(&mut self, bytes: u64) {
        self.by_warp |= bytes;
        self.by_block |= bytes;
    }
}

/// Why an access is refused, and the bytes at fault.
pub struct Hazard(pub &'static str, pub u64);

impl Line {
    pub fn unwritten() -> Line {
        Line {
            data: [if SETTINGS.is_dry { 0 } else { POISON }; LINE],
            // The work that is left out would have written it.
            initialised: if SETTINGS.is_dry || SETTINGS.last_blocks > 0 { u64::MAX } else { 0 },
            last_write: Stamp::default(),
            last_reads: Default::default(),
            turn: 0,
            read: Touched::default(),
            written: Touched::default(),
        }
    }

    /// Checks and records an access to `bytes`. Only a store that `changed` them can lose a race.
    #[inline(always)]
    pub fn touch(
        &mut self,
        now: &Now,
        access: Access,
        bytes: u64,
        changed: u64,
    ) -> Result<(), Hazard> {
        if !self.order_streams(now, access) {
            return Err(Hazard("races with another stream: a wait is missing", bytes));
        }
        if access.reads() && bytes & !self.initialised != 0 {
            return Err(Hazard("uses memory that was never written", bytes & !self.initialised));
        }
        self.initialised |= bytes;
        if now.finds_races { self.order_warps(now, access, bytes, changed) } else { Ok(()) }
    }

    #[inline]
    fn order_streams(&mut self, now: &Now, access: Access) -> bool {
        let finished = |stamp| now.finished.covers(stamp);
        let follows_write = finished(self.last_write);
        if access.writes() {
            self.last_write = now.stamp;
            follows_write && self.last_reads.into_iter().all(finished)
        } else {
            self.last_reads[usize::from(!finished(self.last_reads[0]))] = now.stamp;
            follows_write
        }
    }

    #[inline]
    fn order_warps(
        &mut self,
        now: &Now,
        access: Access,
        bytes: u64,
        changed: u64,
    ) -> Result<(), Hazard> {
        if self.turn != now.turn {
            self.read.age(self.turn, now);
            self.written.age(self.turn, now);
            self.turn = now.turn;
        }
        let racing = match access {
            Access::VolatileRead | Access::VolatileWrite => 0,
            Access::Atomic => bytes & self.written.unordered(),
            Access::Write => {
                self.written.add(bytes);
                changed & (self.written.unordered() | self.read.unordered())
            }
            Access::CachedRead if bytes & self.written.by_block != 0 => {
                return Err(Hazard(
                    "goes through the read-only cache, but the kernel wrote there",
                    bytes,
                ));
            }
            Access::Read | Access::CachedRead => {
                self.read.add(bytes);
                bytes & self.written.unordered()
            }
        };
        match racing {
            0 => Ok(()),
            _ => Err(Hazard("races with another warp or block of the same launch", racing)),
        }
    }
}
