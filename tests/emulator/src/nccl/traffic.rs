//! What the rest of the machine must know of NCCL's work: how much overlaps it, and what never ends.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::call::Call;
use super::communicator::Communicator;
use crate::driver::Handles;
use crate::memory::{Clock, Stamp};

#[derive(Default)]
pub struct Traffic {
    pub(super) communicators: Handles<Arc<Communicator>, 16>,
    /// The last group on each device.
    latest: BTreeMap<usize, Stamp>,
    /// The groups that wait for a network which has failed.
    stuck: Vec<Stamp>,
    groups: usize,
    bytes: usize,
    /// The kernels, products and copies that did not have to wait for their device's last group.
    overlapping: usize,
}

thread_local!(static IS_STUCK: Cell<bool> = const { Cell::new(false) });

/// Never returns if this thread's call has waited for stuck work. The machine must be unlocked.
pub fn hang_if_stuck() {
    while IS_STUCK.get() {
        std::thread::park();
    }
}

impl Traffic {
    pub(super) fn note_group(&mut self, device: usize, stamp: Stamp, calls: &[Call], stuck: bool) {
        self.latest.insert(device, stamp);
        self.stuck.extend(stuck.then_some(stamp));
        self.groups += 1;
        self.bytes += calls.iter().map(Call::bytes).sum::<usize>();
    }

    /// Counts a piece of work, which follows all that `finished` covers.
    pub fn note_work(&mut self, device: usize, finished: &Clock) {
        self.overlapping +=
            usize::from(self.latest.get(&device).is_some_and(|&g| !finished.covers(g)));
    }

    pub fn never_reaches(&self, clock: &Clock) -> bool {
        self.stuck.iter().any(|&stamp| clock.covers(stamp))
    }

    /// Whether a wait for `clock` never ends. If so, neither will this thread's call.
    pub fn hangs_on(&self, clock: &Clock) -> bool {
        IS_STUCK.set(IS_STUCK.get() || self.never_reaches(clock));
        IS_STUCK.get()
    }
}

impl fmt::Display for Traffic {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { groups, bytes, overlapping, .. } = self;
        if *groups == 0 {
            return Ok(());
        }
        writeln!(out, "emulator: NCCL: groups={groups} bytes={bytes} overlapping={overlapping}")
    }
}
