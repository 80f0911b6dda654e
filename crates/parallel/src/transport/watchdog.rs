//! A thread that ends the job if NCCL does not finish. The rank itself cannot: it is then waiting
//! for its card, inside the driver.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use gradwright_autodiff::__internal::tensor::nccl::{Communicator, Event};

use super::Link;
use crate::error::{Error, Result};

const PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Watchdog {
    watched: Arc<Mutex<Watched>>,
    /// Dropping the sender ends the thread.
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

#[derive(Default)]
struct Watched {
    communicator: Option<Arc<Communicator>>,
    /// Since when the rank has been inside NCCL.
    call: Option<Instant>,
    /// The end of each transfer that has not been seen to finish, and when it was started.
    transfers: Vec<(Instant, Arc<Event>)>,
}

impl Watchdog {
    pub fn start(link: Arc<dyn Link>, rank: usize, timeout: Duration) -> Result<Self> {
        let (watched, (stop, stopped)) = (Arc::<Mutex<Watched>>::default(), channel());
        let seen = watched.clone();
        let watch = move || {
            while stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                let checked = lock(&seen).check(rank, timeout);
                if let Err(error) = checked {
                    return link.end_job(error);
                }
            }
        };
        let thread = std::thread::Builder::new().name("NCCL watchdog".to_owned()).spawn(watch);
        let thread = thread.map_err(|error| Error::Launch(format!("no thread: {error}")))?;
        Ok(Self { watched, thread: Some((stop, thread)) })
    }

    pub fn watch(&self, communicator: Arc<Communicator>) {
        lock(&self.watched).communicator = Some(communicator);
    }

    /// Runs a call that may wait for the other ranks.
    pub fn during<T>(&self, call: impl FnOnce() -> T) -> T {
        lock(&self.watched).call = Some(Instant::now());
        let result = call();
        lock(&self.watched).call = None;
        result
    }

    /// The card must come to `end` in time.
    pub fn expect(&self, end: Arc<Event>) {
        lock(&self.watched).transfers.push((Instant::now(), end));
    }
}

impl Watched {
    fn check(&mut self, rank: usize, timeout: Duration) -> Result<()> {
        if let Some(message) = self.communicator.as_ref().and_then(|comm| comm.failure()) {
            return Err(Error::Failed { rank, message });
        }
        let is_recent = |started: &Instant| started.elapsed() < PERIOD.min(timeout);
        self.transfers.retain(|(started, end)| is_recent(started) || end.is_awaited());
        let mut open = self.transfers.iter().map(|(started, _)| started).chain(&self.call);
        if open.any(|started| started.elapsed() > timeout) {
            let call = "a transfer by NCCL".to_owned();
            return Err(Error::Timeout { rank, call, absent: Vec::new(), after: timeout });
        }
        Ok(())
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            // So that it is not inside the driver when the process ends.
            let _ = thread.join();
        }
    }
}

fn lock(watched: &Mutex<Watched>) -> MutexGuard<'_, Watched> {
    watched.lock().unwrap_or_else(PoisonError::into_inner)
}
