//! Counting the work that a device is given, and its memory.

use std::ops::Sub;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The work that a device has been given. Subtract two of them for the work between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Kernels started.
    pub launches: u64,
    /// The bytes of their inputs and results.
    pub bytes: u64,
    /// Copies from the host.
    pub uploads: u64,
    /// Copies to the host.
    pub downloads: u64,
    /// The bytes of both.
    pub transferred_bytes: u64,
    /// How often the host has stood still for work that was not yet known to be done.
    pub waits: u64,
}

impl Sub for Counts {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            launches: self.launches - earlier.launches,
            bytes: self.bytes - earlier.bytes,
            uploads: self.uploads - earlier.uploads,
            downloads: self.downloads - earlier.downloads,
            transferred_bytes: self.transferred_bytes - earlier.transferred_bytes,
            waits: self.waits - earlier.waits,
        }
    }
}

/// The bytes of a card that this process has taken for tensors and for the scratch of ops. What the
/// driver and NVIDIA's libraries take for themselves is not among them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUse {
    /// Those that are in use, with each tensor rounded up to the size of its block.
    pub in_use: usize,
    /// The most that have been.
    pub peak_in_use: usize,
    /// Those in use, and those that are kept for the next tensors.
    pub held: usize,
    /// The most that have been.
    pub peak_held: usize,
}

/// One device's counts, and whether it has been given work since the last wait.
#[derive(Default)]
pub(crate) struct Ledger(Mutex<(Counts, bool)>);

impl Ledger {
    fn lock(&self) -> MutexGuard<'_, (Counts, bool)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn counts(&self) -> Counts {
        self.lock().0
    }

    /// Notes bytes that a kernel reads or writes.
    pub fn touch(&self, bytes: u64) {
        self.lock().0.bytes += bytes;
    }

    pub fn launch(&self, bytes: u64) {
        let (counts, is_busy) = &mut *self.lock();
        (counts.launches, counts.bytes, *is_busy) =
            (counts.launches + 1, counts.bytes + bytes, true);
    }

    pub fn upload(&self, bytes: u64) {
        let (counts, is_busy) = &mut *self.lock();
        (counts.uploads, *is_busy) = (counts.uploads + 1, true);
        counts.transferred_bytes += bytes;
    }

    pub fn download(&self, bytes: u64) {
        self.wait();
        let (counts, _) = &mut *self.lock();
        counts.downloads += 1;
        counts.transferred_bytes += bytes;
    }

    pub fn wait(&self) {
        let (counts, is_busy) = &mut *self.lock();
        counts.waits += u64::from(std::mem::take(is_busy));
    }
}
