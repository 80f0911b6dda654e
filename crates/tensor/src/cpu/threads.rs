//! Sharing a kernel's work among threads.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// The least work, in roughly the cost of one streamed element, that pays for waking a thread.
const WORK_PER_THREAD: usize = 1 << 16;
/// More than any machine has cores, and few enough to start.
const MOST_THREADS: usize = 4096;
/// How long a thread polls before it sleeps. Waking one can take longer than a whole kernel, and
/// in a training step the next kernel is seldom far.
const POLL_FOR: Duration = Duration::from_micros(200);

thread_local! {
    static COUNT: Cell<usize> = Cell::new(std::thread::available_parallelism().map_or(1, usize::from));
    /// The helpers of this thread, which itself takes a share of the work.
    static HELPERS: RefCell<Option<Rc<rayon::ThreadPool>>> = const { RefCell::new(None) };
    /// Whether this helper is inside [`poll_for_tasks`].
    static POLLING: Cell<bool> = const { Cell::new(false) };
    /// Whether this thread's helpers have the other tasks of the kernel that it is in.
    static HELPERS_ARE_BUSY: Cell<bool> = const { Cell::new(false) };
    /// What [`measure_sharing`] has found so far.
    static SHARING: Cell<Option<Sharing>> = const { Cell::new(None) };
}

/// Sets how many threads the ops called from this thread use. The default is one for each core.
///
/// On a rayon worker an op is cut into as many pieces, with the same result, but runs them itself.
#[track_caller]
pub fn set_threads(count: usize) {
    assert!(count > 0, "set_threads: needs at least 1 thread");
    assert!(count <= MOST_THREADS, "set_threads: takes at most {MOST_THREADS}, not {count}");
    if COUNT.replace(count) != count {
        HELPERS.set(None);
    }
}

/// How many threads the ops called from this thread use.
pub fn threads() -> usize {
    COUNT.get()
}

/// How the time of some work divides, if each task had a core.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sharing {
    /// All of it, on one core.
    pub total: Duration,
    /// The part in kernels that were cut into several tasks.
    pub shared: Duration,
    /// The sum of each such kernel's longest task.
    pub longest: Duration,
}

/// Runs `work` with its kernels cut for this thread's [`threads`], but with one task after another. So
/// a machine with few cores can tell what one with many would share.
pub fn measure_sharing(work: impl FnOnce()) -> Sharing {
    let (outer, start) = (SHARING.replace(Some(Sharing::default())), Instant::now());
    work();
    Sharing { total: start.elapsed(), ..SHARING.replace(outer).unwrap_or_default() }
}

#[cold]
fn run_measured<T>(tasks: impl Iterator<Item = T>, run: impl Fn(T), mut sharing: Sharing) {
    let mut longest = Duration::ZERO;
    for task in tasks {
        let start = Instant::now();
        run(task);
        sharing.shared += start.elapsed();
        longest = longest.max(start.elapsed());
    }
    SHARING.set(Some(Sharing { longest: sharing.longest + longest, ..sharing }));
}

/// Into how many tasks a kernel with this much work should be cut.
pub(crate) fn task_count(work: usize) -> usize {
    (work / WORK_PER_THREAD).clamp(1, threads())
}

/// Runs each task, the first on this thread. A single task never enters rayon.
pub(crate) fn run_tasks<T: Send>(tasks: impl IntoIterator<Item = T>, run: impl Fn(T) + Sync) {
    run_erased(&mut tasks.into_iter(), &run);
}

/// Compiled once for each type of task, and not for each kernel.
#[inline(never)]
fn run_erased<T: Send>(tasks: &mut dyn Iterator<Item = T>, run: &(dyn Fn(T) + Sync)) {
    let mut tasks = tasks.peekable();
    let Some(first) = tasks.next() else { return };
    if let Some(sharing) = tasks.peek().and_then(|_| SHARING.get()) {
        return run_measured([first].into_iter().chain(tasks), run, sharing);
    }
    // While a rayon worker waits it runs its pool's other tasks. Those would start in the middle of
    // this op, and meet the thread's open pass, its generator and the locks that it holds.
    if tasks.peek().is_none()
        || threads() == 1
        || rayon::current_thread_index().is_some()
        || HELPERS_ARE_BUSY.get()
    {
        run(first);
        return tasks.for_each(run);
    }
    let _busy = Busy::start();
    // Only a hint of when to stop polling: the scope is what waits for the tasks.
    let unfinished = &AtomicUsize::new(0);
    helpers().in_place_scope(|scope| {
        for task in tasks {
            unfinished.fetch_add(1, Ordering::Relaxed);
            scope.spawn(move |_| {
                run(task);
                if !POLLING.get() {
                    rayon::spawn(poll_for_tasks);
                }
                unfinished.fetch_sub(1, Ordering::Relaxed);
            });
        }
        run(first);
        let since = Instant::now();
        while unfinished.load(Ordering::Relaxed) > 0 && since.elapsed() < POLL_FOR {
            pause();
        }
    });
}

/// Sets [`HELPERS_ARE_BUSY`] while it lives.
struct Busy;

impl Busy {
    fn start() -> Self {
        HELPERS_ARE_BUSY.set(true);
        Self
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        HELPERS_ARE_BUSY.set(false);
    }
}

/// Keeps a helper awake, running tasks as they come, until none has come for [`POLL_FOR`].
fn poll_for_tasks() {
    if POLLING.replace(true) {
        return;
    }
    let mut since = Instant::now();
    while since.elapsed() < POLL_FOR {
        match rayon::yield_now() {
            Some(rayon::Yield::Executed) => since = Instant::now(),
            _ => pause(),
        }
    }
    POLLING.set(false);
}

/// Leaves the core to a sibling hardware thread, and to any thread that is waiting for one.
fn pause() {
    (0..16).for_each(|_| std::hint::spin_loop());
    std::thread::yield_now();
}

fn helpers() -> Rc<rayon::ThreadPool> {
    let start = || {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(threads() - 1);
        Rc::new(builder.start_handler(|_| COUNT.set(1)).build().expect("threads can be started"))
    };
    HELPERS.with_borrow_mut(|helpers| helpers.get_or_insert_with(start).clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_task_runs_once_whether_helpers_poll_or_sleep() {
        set_threads(3);
        let mut runs = [0; 5];
        for round in 0..200 {
            run_tasks(&mut runs, |count| *count += 1);
            if round % 20 == 0 {
                std::thread::sleep(5 * POLL_FOR);
            }
        }
        assert_eq!(runs, [200; 5]);
    }

    #[test]
    fn a_task_runs_its_own_tasks_itself() {
        set_threads(3);
        run_tasks(0..3, |_| {
            let outer = std::thread::current().id();
            run_tasks(0..3, |_| assert_eq!(std::thread::current().id(), outer));
        });
    }

    #[test]
    #[should_panic(expected = "the last task")]
    fn a_helpers_panic_reaches_the_caller() {
        set_threads(2);
        run_tasks(0..2, |task| assert!(task == 0, "the last task"));
    }
}
