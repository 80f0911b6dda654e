//! Starting the ranks, and ending them all when one fails.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use gradwright_autodiff::__internal::tensor::{RandomState, nccl, placed_on};
use gradwright_autodiff::{Device, DeviceError, set_threads, threads, with_device};

use crate::World;
use crate::error::{Error, Result, panic_message};
use crate::launcher::{Started, started};
use crate::transport::cards::NcclSettings;
use crate::transport::staged::Staged;
use crate::transport::threads::{Board, ThreadLink};

/// Thread ranks keep a queue for each pair of them.
const MOST_WORKERS: usize = 1024;
/// A rank gets the stack that a main thread usually has.
const STACK_BYTES: usize = 8 << 20;
const NCCL_VARIABLE: &str = "GRADWRIGHT_NCCL";

type Program<'a, T> =
    dyn Fn(&World) -> std::result::Result<T, Box<dyn std::error::Error>> + Sync + 'a;

/// Runs one program on several ranks: threads of this process, or the processes of an `mpirun`.
#[derive(Clone, Debug)]
#[must_use = "nothing starts until `run` is called"]
pub struct Launch {
    workers: usize,
    threads: Option<usize>,
    timeout: Duration,
    grace: Duration,
    silence: Duration,
    heeds_launcher: bool,
    nccl: Option<bool>,
}

impl Launch {
    /// This many ranks on threads. Under `mpirun` the launcher's number counts instead.
    pub fn new(workers: usize) -> Self {
        let [timeout, grace, silence] = [600, 3, 30].map(Duration::from_secs);
        Self { workers, threads: None, timeout, grace, silence, heeds_launcher: true, nccl: None }
    }

    /// Runs on threads even under a launcher, for a program whose copies are meant to train alone.
    pub fn on_threads(self) -> Self {
        Self { heeds_launcher: false, ..self }
    }

    /// How many threads each rank's ops use. By default the ranks share the caller's threads, and
    /// under a launcher each core is shared among the ranks that may run on it.
    pub fn threads(self, per_rank: usize) -> Self {
        Self { threads: Some(per_rank), ..self }
    }

    /// How long a rank waits in a collective for the others. The default is 10 minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long a process under a launcher may give no sign of life, which it gives whatever its rank
    /// is doing. After that the job ends. The default is 30 seconds, and the least is 1.
    ///
    /// `Duration::MAX` lets a debugger stop a rank.
    pub fn silence(self, silence: Duration) -> Self {
        Self { silence, ..self }
    }

    /// How long thread ranks have to return after a failure. The default is 3 seconds.
    ///
    /// A thread cannot be stopped from outside, so if one is still running then, the cause is
    /// printed and the process exits with status 1. `Duration::MAX` waits for ever instead.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Whether ranks that each have their own card use NCCL, or go through host memory. By default
    /// they use it, unless `GRADWRIGHT_NCCL` is 0. With `true`, or a 1 there, so does a world of
    /// one, which tests the library.
    pub fn nccl(self, is_wanted: bool) -> Self {
        Self { nccl: Some(is_wanted), ..self }
    }

    /// Runs `program` on every rank, and returns the results of this process's ranks in order: all
    /// of them on threads, and one under `mpirun`.
    ///
    /// Rank 0 starts from the caller's random state, and each other rank from another stream of it.
    /// Draws inside a pass differ over the ranks, whatever they seed. Every rank is inside the
    /// caller's [`with_device`] scope.
    ///
    /// # Errors
    /// The first failure of any thread rank, a panic included. Under `mpirun` a rank that fails
    /// prints the cause and aborts the job, and a process can launch only once. Without the `mpi`
    /// feature, `mpirun` with several ranks is refused.
    pub fn run<T: Send>(
        &self,
        program: impl Fn(&World) -> std::result::Result<T, Box<dyn std::error::Error>> + Sync,
    ) -> Result<Vec<T>> {
        if self.workers == 0 || self.threads == Some(0) {
            return Err(Error::Launch("it takes at least 1 worker, with at least 1 thread".into()));
        }
        if self.silence < Duration::from_secs(1) {
            return Err(Error::Launch("the silence must be at least 1 second".into()));
        }
        if self.workers > MOST_WORKERS {
            let workers = self.workers;
            return Err(Error::Launch(format!(
                "{workers} workers are over the limit of {MOST_WORKERS}"
            )));
        }
        match if self.heeds_launcher { started() } else { Started::Directly } {
            Started::Directly => self.run_on_threads(self.workers, &program),
            Started::AsTheOnlyRank => self.run_on_threads(1, &program),
            Started::AsRank(size) => self.run_on_mpi(size, &program),
        }
    }

    #[cfg(feature = "mpi")]
    fn run_on_mpi<T>(&self, size: Option<usize>, program: &Program<'_, T>) -> Result<Vec<T>> {
        let rank = |world: &World, share_of_cores: f64| {
            let has_others = world.size() > 1;
            if has_others {
                RandomState::current().enter_rank(world.rank(), world.size());
            }
            let result = run_rank(world, self.threads_each(share_of_cores), program);
            has_others.then(RandomState::leave_rank);
            result
        };
        crate::transport::mpi::run(size, [self.timeout, self.silence], self.nccl_settings()?, rank)
            .map(|result| vec![result])
    }

    #[cfg(not(feature = "mpi"))]
    fn run_on_mpi<T>(&self, _: Option<usize>, _: &Program<'_, T>) -> Result<Vec<T>> {
        Err(Error::Launch(
            "this program runs under mpirun or srun but was built without the `mpi` feature, so its \
             copies would each train alone. Build it with `--features mpi`, or if they should, call \
             `Launch::on_threads`"
                .to_owned(),
        ))
    }

    fn run_on_threads<T: Send>(&self, size: usize, program: &Program<'_, T>) -> Result<Vec<T>> {
        let (board, threads) =
            (Board::new(size, self.timeout), self.threads_each(1.0 / size as f64));
        let nccl = self.nccl_settings()?;
        let run = |rank| {
            let link = Arc::new(ThreadLink { board: board.clone(), rank });
            let world = World::new(Staged::new(link, rank, size, nccl), None);
            let result = run_rank(&world, threads, program);
            // The others must hear of a failure first, since closing may wait for them.
            let result = result.inspect_err(|error| board.fail(error.clone()));
            let closed = world.link().cards.close(result.is_ok());
            let result = result.and_then(|result| closed.map(|()| result));
            board.leave(result.as_ref().err().cloned());
            result
        };
        if size == 1 {
            return Ok(vec![run(0)?]);
        }
        let (random, device) = (&RandomState::current(), placed_on());
        let run = |rank| {
            random.enter_rank(rank, size);
            (with_device(device, || run(rank)), RandomState::of_this_rank())
        };
        std::thread::scope(|scope| {
            let started = (0..size).filter_map(|rank| {
                let builder = std::thread::Builder::new().name(format!("rank {rank}"));
                let thread = builder.stack_size(STACK_BYTES).spawn_scoped(scope, move || run(rank));
                let refused = |error| Error::Launch(format!("no thread for rank {rank}: {error}"));
                thread.map_err(|error| board.leave(Some(refused(error)))).ok()
            });
            let started: Vec<_> = started.collect();
            match board.wait_for_ranks(self.grace) {
                (Some(failure), false) => {
                    eprintln!("error: {failure}; exiting, because a rank is still running");
                    std::process::exit(1)
                }
                (Some(failure), true) => Err(failure),
                (None, _) => {
                    let ended = started.into_iter().map(|rank| rank.join().expect("it was caught"));
                    let (results, ranks): (Vec<_>, Vec<_>) = ended.unzip();
                    // A second launch then goes on where each rank has stopped.
                    RandomState { own: ranks[0][0], ranks }.restore();
                    results.into_iter().collect()
                }
            }
        })
    }

    fn nccl_settings(&self) -> Result<NcclSettings> {
        let by_default = match std::env::var_os(NCCL_VARIABLE) {
            None => None,
            Some(value) if value == "0" || value == "1" => Some(value == "1"),
            Some(value) => {
                return Err(Error::Launch(format!(
                    "{NCCL_VARIABLE} must be 0 or 1, not {value:?}"
                )));
            }
        };
        Ok(NcclSettings { is_wanted: self.nccl.or(by_default), timeout: self.timeout })
    }

    fn threads_each(&self, share: f64) -> usize {
        // The margin keeps a third of 6 from rounding down to 1.
        self.threads.unwrap_or(((threads() as f64 * share + 1e-9) as usize).max(1))
    }
}

impl World {
    /// Opens a card for this rank. The ranks of each host take the cards that they see in turn, so
    /// they share only if there are too few.
    ///
    /// # Errors
    /// Those of [`Device::open`].
    pub fn own_card(&self) -> std::result::Result<Device, DeviceError> {
        nccl::nth_card(self.link().link.local_rank())
    }
}

fn run_rank<T>(world: &World, own_threads: usize, program: &Program<'_, T>) -> Result<T> {
    let (rank, callers_threads) = (world.rank(), threads());
    set_threads(own_threads);
    let outcome = catch_unwind(AssertUnwindSafe(|| program(world)));
    set_threads(callers_threads);
    let failure = match outcome {
        Ok(Ok(result)) => return world.end().map(|()| result),
        Ok(Err(error)) => Error::Failed { rank, message: error.to_string() },
        Err(payload) => Error::Panicked { rank, message: panic_message(&*payload) },
    };
    Err(world.fail(failure))
}
