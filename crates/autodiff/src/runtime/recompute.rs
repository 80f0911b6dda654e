//! `#[graph(recompute)]`: keep a call's inputs, and run it again during the backward.

use std::panic::Location;
use std::sync::Arc;

use gradwright_tensor::internal::{Rewind, placed_on, precision, refuse_any};
use gradwright_tensor::{
    DType, Device, Tensor, set_threads, stack, threads, with_device, with_precision,
};

use super::cotangent::Cotangent;
use super::lockstep::collectives;
use super::outline::Outline;
use super::pullback::{Boxed, Pullback};
use super::region::take_unclaimed;
use super::sweep::Sweep;
use crate::model::journal;
use crate::recording::{self, Progress, Scope};

const MAY_DEPEND: &str =
    "It may depend only on its arguments, its module and gradwright's random generator";

/// The pullback of a recomputed call.
#[derive(Clone)]
pub struct Recompute<P> {
    /// The first run's pullback, which saved no tensors. It serves when no gradient arrives.
    skeleton: Ended<P>,
    replay: Option<Replay<P>>,
    /// The calls that recorded themselves just before it.
    earlier: Vec<Boxed>,
    /// Whether an input may come from such a call, which a replay cannot know.
    posts_inputs: bool,
}

/// A pullback, and the calls that recorded themselves after its last op.
type Ended<P> = (P, Vec<Boxed>);

#[derive(Clone)]
struct Replay<P> {
    run: Arc<dyn Fn() -> P + Send + Sync>,
    start: Progress,
    end: Progress,
    /// The parts of the first run's fingerprint that are on a device.
    unread: Vec<Tensor>,
    random: Rewind,
    buffers: Vec<Tensor>,
    /// The rounding of a sum may depend on it, and the backward may run on another thread.
    threads: usize,
    placed_on: Device,
    precision: DType,
    /// Whether other ranks take part, and so count on the replay.
    communicates: bool,
    at: &'static Location<'static>,
}

impl<P: Pullback> Recompute<P> {
    /// Runs `first` without saving. `again` must repeat it, from copies made before this call.
    #[track_caller]
    pub fn run<T>(
        first: impl FnOnce() -> (T, P),
        again: impl Fn() -> P + Send + Sync + 'static,
    ) -> (T, Self) {
        let (outer, earlier) =
            recording::with(|recording| (recording.progress, recording.unread_fingerprints.len()));
        // The sweep of a `grad!` reads what the ops have saved at once.
        if outer.naming {
            let (output, skeleton) = first();
            let (skeleton, earlier) = ((skeleton, Vec::new()), Vec::new());
            return (output, Self { skeleton, replay: None, earlier, posts_inputs: false });
        }
        let (random, start) =
            (Rewind::here(), Progress { fingerprint: outer.fingerprint.or(Some(0)), ..outer });
        recording::with(|recording| recording.progress = Progress { saving: false, ..start });
        let (before, posts_inputs) =
            recording::with(|recording| (take_unclaimed(recording), recording.has_regions()));
        let collectives_before = collectives();
        let ((output, skeleton), buffers) = journal::noting_reads(first);
        let skeleton = (skeleton, recording::with(take_unclaimed));
        let (end, unread) = recording::with(|recording| {
            let end = Progress { saving: start.saving, ..recording.progress };
            recording.progress =
                Progress { fingerprint: outer.fingerprint.and(end.fingerprint), ..end };
            let unread = recording.unread_fingerprints[earlier..].to_vec();
            recording.unread_fingerprints.retain(|_| outer.fingerprint.is_some());
            (end, unread)
        });
        let (at, threads, placed_on) = (Location::caller(), threads(), placed_on());
        let replay = || Replay {
            run: Arc::new(again),
            start,
            end,
            unread,
            random,
            buffers,
            threads,
            placed_on,
            precision: precision(),
            communicates: collectives() != collectives_before,
            at,
        };
        (
            output,
            Self { skeleton, replay: start.saving.then(replay), earlier: before, posts_inputs },
        )
    }
}

impl<P> Replay<P> {
    fn pullback(self) -> Ended<P> {
        struct Threads(usize);
        impl Drop for Threads {
            fn drop(&mut self) {
                set_threads(self.0);
            }
        }
        let (_scope, _threads) = (Scope::resume(self.start), Threads(threads()));
        set_threads(self.threads);
        let again = || self.random.run(|| journal::replaying(self.buffers, &*self.run));
        let pullback = with_device(self.placed_on, || with_precision(self.precision, again));
        let (end, unread) = recording::with(|recording| {
            (recording.progress, std::mem::take(&mut recording.unread_fingerprints))
        });
        let refusal = move |what| {
            format!(
                "the #[graph(recompute)] function at {} {what} the second time. {MAY_DEPEND}",
                self.at
            )
        };
        assert!(end.next_serial == self.end.next_serial, "{}", refusal("ran other ops"));
        assert!(
            end == self.end && unread.len() == self.unread.len(),
            "{}",
            refusal("gave other values")
        );
        let pairs: Vec<_> = unread.iter().zip(&self.unread).collect();
        for pairs in pairs.chunk_by(|a, b| a.0.device() == b.0.device()) {
            let (now, then): (Vec<&Tensor>, Vec<&Tensor>) = pairs.iter().copied().unzip();
            let differs = stack(&now, 0).ne(stack(&then, 0));
            refuse_any(&differs, &differs, move |_| refusal("gave other values"));
        }
        (pullback, recording::with(take_unclaimed))
    }

    fn is_needed(&self, d_out: &Cotangent, sweep: &mut Sweep<'_>) -> bool {
        d_out.any_value().is_some()
            || (self.communicates && !sweep.started_lanes().is_empty())
            || sweep.has_mail_for(self.start.next_serial + 1..=self.end.next_serial)
    }
}

impl<P: Pullback> Pullback for Recompute<P> {
    fn back(self, d_out: Cotangent, sweep: &mut Sweep<'_>, d_inputs: &mut [Cotangent]) {
        let (pullback, later) = match self.replay {
            Some(replay) if replay.is_needed(&d_out, sweep) => replay.pullback(),
            _ => self.skeleton,
        };
        later.back(Cotangent::default(), sweep, &mut []);
        pullback.back(d_out, sweep, d_inputs);
        if self.posts_inputs {
            d_inputs.iter_mut().for_each(|d_input| d_input.take().post());
        }
        self.earlier.back(Cotangent::default(), sweep, &mut []);
    }

    fn outline(outline: &mut Outline) {
        outline.remark("(runs its forward again first)");
        P::outline(outline);
    }
}
