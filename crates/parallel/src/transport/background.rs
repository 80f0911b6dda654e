//! Collectives that run while their rank goes on computing.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use gradwright_autodiff::__internal::tensor::nccl::Flight;
use gradwright_autodiff::__internal::tensor::placed_on;
use gradwright_autodiff::with_device;

use super::END;
use crate::World;
use crate::error::{Error, Result};

pub(crate) type QueuedJob = Box<dyn FnOnce(&World) + Send>;

/// The way to a thread that runs a rank's collectives in the order in which they were started.
pub(crate) struct Background {
    pub jobs: Sender<QueuedJob>,
    pub timeout: Duration,
}

impl Background {
    pub fn start<T: Send + 'static>(
        &self,
        call: &'static str,
        job: impl FnOnce(&World) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let (reply, result) = channel();
        // A bucket hook makes its tensors where it would on its rank's thread.
        let device = placed_on();
        let job = move |world: &World| with_device(device, || job(world));
        // Either end may be gone after a failure, which `wait` then reports.
        let _ = self.jobs.send(Box::new(move |world| drop(reply.send(Ran::on(world, job)))));
        Pending::Running { result, call, timeout: self.timeout }
    }
}

/// A job of which the host has done its part.
pub(crate) struct Ran<T> {
    result: Result<T>,
    /// What a card may still be doing for it.
    flights: Vec<Flight>,
}

impl<T> Ran<T> {
    pub fn on(world: &World, job: impl FnOnce(&World) -> Result<T>) -> Self {
        Self { result: world.run_here(job), flights: world.link().take_flights() }
    }
}

/// A collective that has been started.
pub(crate) enum Pending<T> {
    Done(Ran<T>),
    Running { result: Receiver<Ran<T>>, call: &'static str, timeout: Duration },
}

impl<T> Pending<T> {
    /// Whether a [`wait`](Self::wait) would hold up neither the host nor a card.
    pub fn is_done(&mut self) -> bool {
        if let Self::Running { result, .. } = self
            && let Ok(result) = result.try_recv()
        {
            *self = Self::Done(result);
        }
        matches!(self, Self::Done(ran) if ran.flights.is_empty())
    }

    /// If NCCL is in use, waits for the host's part, which is short. Otherwise the rank would
    /// queue more work on its card meanwhile, and the job's transfers would start behind all that.
    pub fn queued_on_cards(self, world: &World) -> Self {
        match self {
            Self::Running { call, .. } if call != END && world.link().cards.is_connected() => {
                Self::Done(self.ran(world))
            }
            pending => pending,
        }
    }

    /// Waits for the host's part. A card's later work will wait for the rest.
    pub fn wait(self, world: &World) -> Result<T> {
        self.ran(world).result
    }

    fn ran(self, world: &World) -> Ran<T> {
        let failed = |error| Ran { result: Err(error), flights: Vec::new() };
        let Ran { result, flights } = match self {
            Self::Done(ran) => ran,
            Self::Running { result, call, timeout } => match result.recv_timeout(timeout) {
                Ok(ran) => ran,
                Err(RecvTimeoutError::Disconnected) => failed(Error::Ended),
                Err(RecvTimeoutError::Timeout) => {
                    let (rank, call) = (world.rank(), call.to_owned());
                    failed(Error::Timeout { rank, call, absent: Vec::new(), after: timeout })
                }
            },
        };
        Ran { result: result.map_err(|error| world.fail(error)), flights }
    }
}
