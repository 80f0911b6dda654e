//! The state of the forward pass that is running on this thread.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;

/// How often the forward read each parameter, by id.
pub(crate) type Uses = FxHashMap<u64, u32>;

/// How far a forward pass has come: all that a replay needs to number its values alike.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Progress {
    pub pass: u64,
    pub next_serial: u32,
    pub training: bool,
    /// Whether ops keep what their rules read. Off in the first run of a recomputed function.
    pub saving: bool,
    pub watching: bool,
}

pub(crate) struct Recording {
    pub progress: Progress,
    pub uses: Uses,
}

thread_local! {
    static CURRENT: RefCell<Option<Recording>> = const { RefCell::new(None) };
    static WATCHING: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn with<R>(read: impl FnOnce(&mut Recording) -> R) -> R {
    CURRENT.with_borrow_mut(|current| read(current.as_mut().expect("twins run inside `forward!`")))
}

pub(crate) fn is_active() -> bool {
    CURRENT.with_borrow(Option::is_some)
}

pub(crate) fn is_training() -> bool {
    CURRENT.with_borrow(|current| current.as_ref().is_some_and(|r| r.progress.training))
}

/// Makes the passes that `run` starts note which ops return a NaN or an infinity.
pub fn watch_for_non_finite<R>(run: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            WATCHING.set(self.0);
        }
    }
    let _restore = Restore(WATCHING.replace(true));
    run()
}

/// Holds a recording in place, and puts the one before back when dropped, also in a panic.
pub struct Scope(Option<Recording>);

impl Scope {
    /// Starts a pass.
    pub fn pass(training: bool) -> Self {
        static NEXT_PASS: AtomicU64 = AtomicU64::new(0);
        let pass = NEXT_PASS.fetch_add(1, Ordering::Relaxed);
        let watching = WATCHING.get();
        Self::resume(Progress { pass, next_serial: 0, training, saving: true, watching })
    }

    /// Suspends any pass, for `no_grad!`.
    pub fn none() -> Self {
        Self(CURRENT.take())
    }

    pub(crate) fn resume(progress: Progress) -> Self {
        // Room for a small model, whose step would notice the table growing.
        let uses = Uses::with_capacity_and_hasher(14, Default::default());
        Self(CURRENT.replace(Some(Recording { progress, uses })))
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}
