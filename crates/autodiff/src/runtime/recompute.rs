//! `#[graph(recompute)]`: keep a call's inputs, and run it again during the backward.

use std::panic::Location;
use std::sync::Arc;

use gradwright_tensor::internal::RandomState;

use super::cotangent::Cotangent;
use super::pullback::Pullback;
use super::recording::{self, Progress, Scope};
use super::sweep::Sweep;
use crate::Outline;

/// The pullback of a recomputed call.
#[derive(Clone)]
pub struct Recompute<P> {
    /// The first run's pullback, which saved no tensors. It serves when no gradient arrives.
    skeleton: P,
    replay: Option<Replay<P>>,
}

#[derive(Clone)]
struct Replay<P> {
    run: Arc<dyn Fn() -> P + Send + Sync>,
    start: Progress,
    end: Progress,
    random: RandomState,
    at: &'static Location<'static>,
}

impl<P: Pullback> Recompute<P> {
    /// Runs `first` without saving. `again` must repeat it, from copies made before this call.
    #[track_caller]
    pub fn run<T>(
        first: impl FnOnce() -> (T, P),
        again: impl Fn() -> P + Send + Sync + 'static,
    ) -> (T, Self) {
        let random = RandomState::current();
        let start = recording::with(|recording| recording.progress);
        recording::with(|recording| recording.progress.saving = false);
        let (output, skeleton) = first();
        let end = recording::with(|recording| {
            recording.progress.saving = start.saving;
            recording.progress
        });
        let at = Location::caller();
        let replay = start.saving.then(|| Replay { run: Arc::new(again), start, end, random, at });
        (output, Self { skeleton, replay })
    }
}

impl<P> Replay<P> {
    fn pullback(self) -> P {
        let _scope = Scope::resume(self.start);
        let later = RandomState::current();
        self.random.restore();
        let pullback = (self.run)();
        later.restore();
        assert!(
            recording::with(|recording| recording.progress) == self.end,
            "the #[graph(recompute)] function at {} ran other ops the second time. It may depend \
             only on its arguments, its module and gradwright's random generator",
            self.at
        );
        pullback
    }
}

impl<P: Pullback> Pullback for Recompute<P> {
    fn back(self, d_out: Cotangent, sweep: &mut Sweep<'_>, d_inputs: &mut [Cotangent]) {
        let pullback = match self.replay {
            Some(replay) if d_out.any_value().is_some() => replay.pullback(),
            _ => self.skeleton,
        };
        pullback.back(d_out, sweep, d_inputs);
    }

    fn outline(outline: &mut Outline) {
        outline.remark("(runs its forward again first)");
        P::outline(outline);
    }
}
