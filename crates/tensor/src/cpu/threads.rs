//! Sharing a kernel's work among threads.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::simd::FlushDenormals;

/// The least work, in roughly the cost of one streamed element, that pays for waking a thread.
const WORK_PER_THREAD: usize = 1 << 16;

thread_local! {
    static COUNT: Cell<usize> = Cell::new(std::thread::available_parallelism().map_or(1, usize::from));
    /// The helpers of this thread, which itself takes a share of the work.
    static HELPERS: RefCell<Option<Rc<rayon::ThreadPool>>> = const { RefCell::new(None) };
}

/// Sets how many threads the ops called from this thread use. The default is one for each core.
#[track_caller]
pub fn set_threads(count: usize) {
    assert!(count > 0, "set_threads: needs at least 1 thread");
    if COUNT.replace(count) != count {
        HELPERS.set(None);
    }
}

/// How many threads the ops called from this thread use.
pub fn threads() -> usize {
    COUNT.get()
}

/// Into how many tasks a kernel with this much work should be cut.
pub(crate) fn task_count(work: usize) -> usize {
    (work / WORK_PER_THREAD).clamp(1, threads())
}

/// Runs each task with denormals flushed, the first on this thread. A single task never enters
/// rayon.
pub(crate) fn run_tasks<T: Send>(tasks: impl IntoIterator<Item = T>, run: impl Fn(T) + Sync) {
    let run = |task| {
        let _flush = FlushDenormals::new();
        run(task);
    };
    let mut tasks = tasks.into_iter().peekable();
    let Some(first) = tasks.next() else { return };
    if tasks.peek().is_none() || threads() == 1 {
        return std::iter::once(first).chain(tasks).for_each(run);
    }
    let run = &run;
    helpers().in_place_scope(|scope| {
        tasks.for_each(|task| scope.spawn(move |_| run(task)));
        run(first);
    });
}

fn helpers() -> Rc<rayon::ThreadPool> {
    let start = || {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(threads() - 1);
        Rc::new(builder.start_handler(|_| COUNT.set(1)).build().expect("threads can be started"))
    };
    HELPERS.with_borrow_mut(|helpers| helpers.get_or_insert_with(start).clone())
}
