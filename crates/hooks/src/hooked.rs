//! The sink that runs hooks on the way to another sink.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use gradwright_autodiff::__internal::{Collect, Event, Factored, LaneKind, ParamIndex, PassInfo};
use gradwright_autodiff::{Sink, Tensor};

use crate::at::{Target, selects};
use crate::set::Hook;
use crate::{At, HookResult, Hooks};

/// Puts hooks in front of any [`Sink`]. Of several such wrappers, the outermost fires first.
pub trait Hookable: Sink + Sized {
    /// This sink with one hook on every parameter, as for [`At::params("*")`](At::params).
    #[track_caller]
    fn hooked<'a, R: HookResult>(
        &'a mut self,
        hook: impl FnMut(&str, &Tensor) -> R + 'a,
    ) -> Hooked<'a, 'a> {
        Hooked::new(self, Attached::Owned(Hooks::new().on(At::params("*"), hook)))
    }

    /// This sink with a set of hooks.
    ///
    /// # Panics
    /// If a hook selects no parameter of the sink, or selects one of a per-sample sink. A backward
    /// panics at its end if a hook on a tap has never fired. See [`At::optional`].
    #[track_caller]
    fn with_hooks<'a, 'h>(&'a mut self, hooks: &'a mut Hooks<'h>) -> Hooked<'a, 'h> {
        Hooked::new(self, Attached::Borrowed(hooks))
    }
}

impl<S: Sink> Hookable for S {}

/// A sink with hooks in front of it, from [`Hookable`].
#[must_use = "hooks fire only in a `backward` into this sink"]
pub struct Hooked<'a, 'h> {
    inner: &'a mut dyn Collect,
    hooks: Attached<'a, 'h>,
    slots: Vec<Slot>,
    /// The taps that a gradient has passed, for the message about a misspelt one.
    taps: BTreeSet<String>,
}

enum Attached<'a, 'h> {
    Owned(Hooks<'h>),
    Borrowed(&'a mut Hooks<'h>),
}

impl<'h> Attached<'_, 'h> {
    fn all(&mut self) -> &mut [Hook<'h>] {
        match self {
            Self::Owned(hooks) => &mut hooks.0,
            Self::Borrowed(hooks) => &mut hooks.0,
        }
    }
}

/// One parameter.
#[derive(Clone, Default)]
struct Slot {
    /// The numbers of the hooks on this pass's gradient.
    before: Vec<usize>,
    /// Those of the hooks on the accumulated gradient.
    after: Vec<usize>,
    /// The lanes that have arrived. They hold their gradient only if `before` has a hook.
    arrived: BTreeMap<usize, Option<Tensor>>,
}

impl<'a, 'h> Hooked<'a, 'h> {
    #[track_caller]
    fn new(inner: &'a mut dyn Collect, mut hooks: Attached<'a, 'h>) -> Self {
        let (index, kind) = (inner.index(), inner.lanes());
        let mut slots = vec![Slot::default(); index.slots().len()];
        for (number, Hook { at, added_at, .. }) in hooks.all().iter().enumerate() {
            assert!(
                at.loss.is_none() || kind == LaneKind::PerLoss,
                "the hook added at {added_at} is for one loss, but this sink does not keep losses \
                 apart. Use a `Jacobian`, or `.select(…)` the loss"
            );
            for slot in at.slots(index) {
                assert!(
                    kind != LaneKind::PerSample,
                    "the hook added at {added_at} is on `{}`, but a per-sample sink takes no \
                     parameter hooks. Edit the result after the backward",
                    index.name(slot)
                );
                let Slot { before, after, .. } = &mut slots[slot];
                if at.accumulated { after } else { before }.push(number);
            }
        }
        Self { inner, hooks, slots, taps: BTreeSet::new() }
    }

    /// Fires a parameter's hooks and hands its gradient on. A second call does nothing.
    fn flush(&mut self, slot: usize) {
        let Slot { before, after, arrived } = &mut self.slots[slot];
        for (lane, grad) in std::mem::take(arrived) {
            let name = self.inner.index().name(slot).to_owned();
            let mut fire = |numbers: &[usize], grad: &mut Tensor| {
                for &number in numbers {
                    let hook = &mut self.hooks.all()[number];
                    if hook.at.takes(lane) {
                        hook.fire(&name, grad);
                    }
                }
            };
            if let Some(mut grad) = grad {
                fire(before, &mut grad);
                self.inner.add(slot, lane, Factored::whole(grad));
            }
            if !after.is_empty() {
                let Some(total) = self.inner.accumulated(slot, lane) else {
                    panic!("hook on `{name}`: this sink keeps no accumulated gradient to show it");
                };
                fire(after, total);
            }
        }
    }
}

impl Sink for Hooked<'_, '_> {}

impl Collect for Hooked<'_, '_> {
    fn index(&self) -> &ParamIndex {
        self.inner.index()
    }

    fn lanes(&self) -> LaneKind {
        self.inner.lanes()
    }

    fn begin(&mut self, pass: &PassInfo<'_>) {
        for Hook { at, added_at, .. } in self.hooks.all() {
            if let Some(loss) = at.loss.filter(|&loss| loss >= pass.lanes) {
                let count = pass.lanes;
                panic!("the hook added at {added_at} is for loss {loss}; the pass has {count}");
            }
        }
        // A backward that panicked may have left some behind.
        self.slots.iter_mut().for_each(|slot| slot.arrived.clear());
        self.inner.begin(pass);
    }

    fn wants(&self, slot: usize, lane: usize) -> bool {
        self.inner.wants(slot, lane)
    }

    fn add(&mut self, slot: usize, lane: usize, grad: Factored) {
        let Slot { before, after, arrived } = &mut self.slots[slot];
        if before.is_empty() && after.is_empty() {
            return self.inner.add(slot, lane, grad);
        }
        // Losses with different routes arrive in different lanes, but a hook sees their sum.
        let first = arrived.keys().next().filter(|_| self.inner.lanes() == LaneKind::Summed);
        let scratch = arrived.entry(first.copied().unwrap_or(lane)).or_default();
        if before.is_empty() { self.inner.add(slot, lane, grad) } else { grad.add_to(scratch, 1.0) }
    }

    fn add_samples(&mut self, slot: usize, grad: Factored, axis: usize) {
        self.inner.add_samples(slot, grad, axis);
    }

    fn accumulated(&mut self, slot: usize, lane: usize) -> Option<&mut Tensor> {
        self.flush(slot);
        self.inner.accumulated(slot, lane)
    }

    fn ready(&mut self, slot: usize) {
        self.flush(slot);
        self.inner.ready(slot);
    }

    fn end_block(&mut self, ids: &[u64]) {
        self.inner.end_block(ids);
    }

    fn tap(&mut self, name: &str, lane: usize, grad: &mut Tensor) {
        if !self.taps.contains(name) {
            self.taps.insert(name.to_owned());
        }
        for hook in self.hooks.all() {
            if matches!(&hook.at.target, Target::Tap(pattern) if selects(pattern, name))
                && hook.at.takes(lane)
            {
                hook.fire(name, grad);
            }
        }
        self.inner.tap(name, lane, grad);
    }

    fn observes(&self) -> bool {
        self.inner.observes()
    }

    fn observe(&mut self, event: Event<'_>) {
        self.inner.observe(event);
    }

    fn end(&mut self) {
        for hook in self.hooks.all().iter().filter(|hook| !hook.has_fired && !hook.at.optional) {
            if let Target::Tap(pattern) = &hook.at.target {
                panic!(
                    "the hook added at {} is on the tap `{pattern}`, but no gradient passed such a \
                     tap; those passed are {:?}. Add `.optional()` if that may be so",
                    hook.added_at,
                    Vec::from_iter(&self.taps)
                );
            }
        }
        // Last, so that a refused backward does not pass for a finished one.
        self.inner.end();
    }
}

impl fmt::Debug for Hooked<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooked").finish_non_exhaustive()
    }
}
