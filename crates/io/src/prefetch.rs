//! Preparing batches on other threads while the model trains.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{self, JoinHandle};
use std::{fmt, panic};

use gradwright_autodiff::__internal::tensor::{placed_on, with_generator};
use gradwright_autodiff::{Tensor, set_threads, with_device};

use crate::Batches;

/// Loaded batches in the order of their [`Batches`]. See [`Batches::prefetch`].
///
/// Dropping it waits for the loads that are under way.
pub struct Prefetch<T> {
    /// It counts the batches that were handed out, and not those that wait.
    handed_out: Batches,
    /// Worker `k` of `n` loads batches `k`, `k + n` and so on.
    workers: Vec<Worker<T>>,
    turn: usize,
}

struct Worker<T> {
    loaded: Receiver<T>,
    thread: JoinHandle<()>,
}

impl Batches {
    /// Gives `load(indices)` for each batch from this position on. Each of `workers` threads keeps
    /// up to two batches ready, and puts new tensors where this thread does.
    ///
    /// The random draws in `load` depend only on the seed and the batch's position. So neither
    /// resuming nor the number of workers changes an augmentation. If `load` panics, so does the
    /// `next` that would have given its batch.
    ///
    /// ```
    /// # use gradwright_autodiff::Tensor;
    /// # use gradwright_io::Batches;
    /// let images = Tensor::randn([100, 4]);
    /// let mut batches = Batches::new(100, 32, 0).prefetch(2, move |rows| {
    ///     let x = images.index_select(0, &rows);
    ///     x.randn_like() * 0.1 + x
    /// });
    /// assert_eq!(batches.next().unwrap().shape(), [32, 4]);
    /// assert_eq!(batches.position(), 32);
    /// ```
    #[track_caller]
    pub fn prefetch<T: Send + 'static>(
        self,
        workers: usize,
        load: impl Fn(Tensor) -> T + Send + Sync + 'static,
    ) -> Prefetch<T> {
        assert!(workers > 0, "Batches::prefetch: needs at least 1 worker");
        let (load, device) = (Arc::new(load), placed_on());
        let start = |number: usize| {
            let ((sender, loaded), load, mut batches) =
                (sync_channel(1), load.clone(), self.clone());
            let mut work = move || -> Option<()> {
                // The other cores belong to the model.
                set_threads(1);
                batches.pass_over(number)?;
                loop {
                    let own = batches.generator_of_next();
                    with_generator(|generator| *generator = own);
                    sender.send(load(batches.next()?)).ok()?;
                    batches.pass_over(workers - 1)?;
                }
            };
            let builder = thread::Builder::new().name(format!("gradwright prefetch {number}"));
            let thread = builder.spawn(move || _ = with_device(device, &mut work));
            Worker { loaded, thread: thread.expect("Batches::prefetch: cannot start a thread") }
        };
        let workers = (0..workers).map(start).collect();
        Prefetch { handed_out: self, workers, turn: 0 }
    }
}

impl<T> Prefetch<T> {
    /// The number of batches in an epoch.
    pub fn per_epoch(&self) -> usize {
        self.handed_out.per_epoch()
    }

    /// The epoch of the next batch, from 0.
    pub fn epoch(&self) -> usize {
        self.handed_out.epoch()
    }

    /// The [position](Batches::position) after the batches that `next` has given. To resume, call
    /// [`seek`](Batches::seek) before [`prefetch`](Batches::prefetch).
    pub fn position(&self) -> u64 {
        self.handed_out.position()
    }

    /// Ends all workers, and returns how each ended.
    fn stop(&mut self) -> Vec<thread::Result<()>> {
        // Every receiver goes first, which tells its worker to end.
        let threads: Vec<_> = self.workers.drain(..).map(|worker| worker.thread).collect();
        threads.into_iter().map(JoinHandle::join).collect()
    }
}

impl<T> Iterator for Prefetch<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let Ok(batch) = self.workers.get(self.turn)?.loaded.recv() else {
            return match self.stop().swap_remove(self.turn) {
                Err(payload) => panic::resume_unwind(payload),
                Ok(()) => None,
            };
        };
        self.handed_out.pass_over(1);
        self.turn = (self.turn + 1) % self.workers.len();
        Some(batch)
    }
}

impl<T> Drop for Prefetch<T> {
    fn drop(&mut self) {
        self.stop();
    }
}

impl<T> fmt::Debug for Prefetch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (position, workers) = (self.position(), self.workers.len());
        f.debug_struct("Prefetch").field("position", &position).field("workers", &workers).finish()
    }
}
