//! A rank's handle on the others.

use std::fmt;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use gradwright_autodiff::__internal::{Basis, note_collective};

use crate::error::{Error, Result, panic_message};
use crate::homes::Loads;
use crate::reduction::{Replica, read_all};
use crate::traffic::Metered;
use crate::transport::END;
use crate::transport::background::{Background, Pending, Ran};
use crate::transport::staged::Staged;

/// One rank's view of all the ranks of a [`Launch`](crate::Launch). A clone is the same rank.
///
/// Every rank must call the same collectives in the same order. Their results have the same bits on
/// every rank that receives them, and are on the device of that rank's input. They have no backward,
/// so a pass refuses one whose input needed a gradient: use the function
/// [`all_gather`](fn@crate::all_gather) there.
#[derive(Clone)]
pub struct World(Arc<RankState>);

struct RankState {
    link: Arc<Staged>,
    background: Option<Background>,
    failure: OnceLock<Error>,
    backward: RunningPass,
    replicas: Mutex<Vec<Replica>>,
    /// Of the parameters that one rank holds.
    homes: Mutex<Loads>,
    bytes_sent: AtomicU64,
}

/// What a differentiable collective and a reduction must know of each other.
#[derive(Default)]
pub(crate) struct RunningPass {
    /// What the running pass weighs in the coming reduction, for each lane: its own weight, and what
    /// decides its rank's factor on that. Empty means 1.
    pub weights: Mutex<Vec<(f64, Basis)>>,
    /// Cloned by each collective whose backward has yet to run.
    pub awaited: Arc<()>,
}

impl World {
    pub(crate) fn new(link: Arc<Staged>, background: Option<Background>) -> Self {
        let (failure, backward, replicas, bytes_sent) = Default::default();
        let homes = Mutex::new(Loads::new(link.size));
        Self(Arc::new(RankState {
            link,
            background,
            failure,
            backward,
            replicas,
            homes,
            bytes_sent,
        }))
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.0.link.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.0.link.size
    }

    /// Whether this is rank 0, which by custom prints and saves.
    pub fn is_root(&self) -> bool {
        self.rank() == 0
    }

    /// This rank's part of `0..count`. The parts follow each other in rank order and differ in
    /// length by at most one, so no sample is repeated or dropped. A part may be empty.
    pub fn share(&self, count: usize) -> Range<usize> {
        share(count, self.rank(), self.size())
    }

    /// The transport. Only a job may use it, on the world that it is given.
    pub(crate) fn link(&self) -> Metered<'_> {
        Metered { staged: &self.0.link, sent: &self.0.bytes_sent }
    }

    pub(crate) fn homes(&self) -> &Mutex<Loads> {
        &self.0.homes
    }

    pub(crate) fn backward(&self) -> &RunningPass {
        &self.0.backward
    }

    /// Starts a job of collectives: in the background under MPI, and here and now on threads.
    pub(crate) fn start<T: Send + 'static>(
        &self,
        call: &'static str,
        job: impl FnOnce(&World) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        note_collective();
        match &self.0.background {
            Some(background) if self.0.failure.get().is_none() => {
                background.start(call, job).queued_on_cards(self)
            }
            _ => Pending::Done(Ran::on(self, job)),
        }
    }

    /// Runs a job of collectives to its end.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        call: &'static str,
        job: impl FnOnce(&World) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.start(call, job).wait(self)
    }

    /// Every rank's words, once all are in this call.
    pub(crate) fn tell(&self, call: &'static str, words: Vec<u64>) -> Result<Vec<Vec<u64>>> {
        self.run(call, move |world| world.link().agree(call.to_owned(), words))
    }

    /// Runs a job on this thread. One that stops halfway leaves the ranks out of step for good.
    pub(crate) fn run_here<T>(&self, job: impl FnOnce(&World) -> Result<T>) -> Result<T> {
        if let Some(failure) = self.0.failure.get() {
            return Err(failure.clone());
        }
        let result = catch_unwind(AssertUnwindSafe(|| job(self))).unwrap_or_else(|payload| {
            Err(Error::Panicked { rank: self.rank(), message: panic_message(&*payload) })
        });
        result.map_err(|error| self.fail(error))
    }

    /// Ends this rank's world, and returns the first cause.
    pub(crate) fn fail(&self, error: Error) -> Error {
        self.0.failure.get_or_init(|| error).clone()
    }

    /// Has [`end`](Self::end) check this replica, whose last step no reduction follows.
    pub(crate) fn compare_at_the_end(&self, replica: Replica) {
        self.0.replicas.lock().unwrap_or_else(PoisonError::into_inner).push(replica);
    }

    /// Waits, for as long as it takes, until every rank has come to the end of its program.
    pub(crate) fn end(&self) -> Result<()> {
        let replicas =
            std::mem::take(&mut *self.0.replicas.lock().unwrap_or_else(PoisonError::into_inner));
        let own = replicas.clone();
        // Reading a fingerprint may show that a device's check has failed, and a job catches that.
        let mut ending = self.start(END, move |world| {
            let mut words = Vec::new();
            for replica in &own {
                replica.write(&read_all(replica.fingerprints()), &mut words);
            }
            world.link().agree(END.to_owned(), words)
        });
        if let Pending::Running { timeout, .. } = &mut ending {
            *timeout = Duration::MAX;
        }
        let words = ending.wait(self)?;
        let mut ranks: Vec<&[u64]> = words.iter().map(Vec::as_slice).collect();
        let compared = replicas.iter().try_for_each(|replica| replica.compare(&mut ranks, true));
        compared.map_err(|error| self.fail(error))?;
        self.fail(Error::Ended);
        Ok(())
    }
}

/// The part of `0..count` that falls to one of `size` ranks.
pub(crate) fn share(count: usize, rank: usize, size: usize) -> Range<usize> {
    let start = |rank: usize| rank * (count / size) + rank.min(count % size);
    start(rank)..start(rank + 1)
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
