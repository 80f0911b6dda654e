//! An optimizer whose state is divided among the ranks.

use std::collections::{HashMap, HashSet};

use gradwright_autodiff::__internal::tensor::{Measure, Readings, all_on_host, blank};
use gradwright_autodiff::__internal::{Collect, Life};
use gradwright_autodiff::{Device, Grads, Module, Param, Params, Tensor};
use gradwright_io::Checkpoint;
use gradwright_optim::__internal::param_of;
use gradwright_optim::{Optimizer, State, StateError, Update};

use crate::World;
use crate::error::Result;
use crate::homes::Loads;
use crate::listing::{self, Listed};
use crate::transport::WirePart;

/// New parameters travel this many values at a time, which bounds the memory beside the old ones.
const VALUES_AT_A_TIME: usize = 1 << 20;
const STEP: &str = "the step of a sharded optimizer";
const STATE: &str = "`named_state` of a sharded optimizer";

/// An [`Optimizer`] of which each rank runs, and remembers, only a share (ZeRO stage 1).
///
/// Each parameter has one owner, which steps it whole and sends it to the others. So the result is
/// that of the optimizer itself. To shard the gradients too, see
/// [`sharded`](crate::Distributed::sharded).
///
/// `step` and `named_state` are collectives: every rank must call them, and they panic with the
/// [`Error`](crate::Error) if a rank fails. `named_state` gives the state of all ranks, just as the
/// optimizer alone would, so a checkpoint loads at any world size, sharded or not. That state is on
/// the host. Where no rank has room for it, use [`World::save_checkpoint`] and
/// [`load_section`](Self::load_section).
#[derive(Debug)]
pub struct Sharded<O> {
    inner: O,
    world: World,
    /// The owner of each parameter, by its id.
    owners: HashMap<u64, usize>,
}

impl<O: Optimizer> Sharded<O> {
    /// Divides the parameters of `model` among the ranks, as evenly as whole tensors allow. Of any
    /// state that `optimizer` already has, each rank keeps its share. A parameter that one rank holds
    /// stays with that rank.
    #[track_caller]
    pub fn new(optimizer: O, world: &World, model: &dyn Params) -> Self {
        let mut params: Vec<&Param> = model.named_params().into_iter().map(|(_, p)| p).collect();
        params.sort_by_key(|param| (param.home().is_none(), std::cmp::Reverse(param.numel())));
        let mut loads = Loads::new(world.size());
        let owners = params
            .into_iter()
            .map(|param| (param.id(), loads.give(param, param.home().map(|home| home.rank))));
        let state = optimizer.named_state();
        let mut sharded = Self { inner: optimizer, world: world.clone(), owners: owners.collect() };
        if let Err(error) = sharded.load_state(model, &state) {
            panic!("Sharded::new: {error}");
        }
        sharded
    }

    /// The optimizer itself, which holds only this rank's state.
    pub fn local(&self) -> &O {
        &self.inner
    }

    /// [`load_state`](Optimizer::load_state) from a section of a checkpoint, of which each rank
    /// brings only its own share into memory. It involves no other rank.
    #[track_caller]
    pub fn load_section(
        &mut self,
        model: &dyn Params,
        checkpoint: &Checkpoint,
        section: &str,
    ) -> std::result::Result<(), Box<dyn std::error::Error>> {
        let own = self.own_names("load_section", model);
        let is_own = |key: &str| param_of(key).is_some_and(|param| own.contains(param));
        Ok(self.load_state(model, &checkpoint.part_of_section(section, is_own)?)?)
    }

    #[track_caller]
    fn own_names(&self, op: &str, model: &dyn Params) -> HashSet<String> {
        let mut own = HashSet::new();
        for (name, param) in model.named_params() {
            if self.owner_of(op, &name, param.life()) == self.world.rank() {
                own.insert(name);
            }
        }
        own
    }

    #[track_caller]
    pub(crate) fn owner_of(&self, op: &str, name: &str, life: &Life) -> usize {
        let Some(&owner) = self.owners.get(&life.id()) else {
            panic!("{op}: `{name}` is not in the model that `Sharded` was made for");
        };
        assert!(
            life.home().is_none_or(|home| home.rank == owner),
            "{op}: `{name}` was sharded after `Sharded::new`. Call `shard_parameters` first"
        );
        owner
    }

    #[track_caller]
    fn try_step(&mut self, model: &mut dyn Module, grads: &mut Grads) -> Result<()> {
        let (params, mut owners) = (model.named_params(), Vec::new());
        for (name, param) in &params {
            owners.push(self.owner_of("step", name, param.life()));
        }
        let (mut stepping, mut own) = (Vec::new(), Vec::new());
        for ((name, param), &owner) in params.iter().zip(&owners) {
            let grad = grads.of(param).filter(|_| owner == self.world.rank() && !param.is_frozen());
            own.extend(grad.map(|grad| (name.as_str(), grad)));
            stepping.push(u64::from(grad.is_some()));
        }
        let (squares, not_finite) = self.inspect(&own);
        let in_model = params.iter().filter(|(_, param)| grads.of(param).is_some()).count();
        let others_remain = grads.iter().count() > in_model;

        // A bad gradient may be on its owner alone, and then no rank may step.
        let shard = grads.ranks_mut().set_shard(None);
        let trained = params.iter().filter(|(_, param)| !param.is_frozen());
        let refusal =
            grads.refusal_to_step(trained.filter_map(|(_, p)| grads.index().slot_of(p.id())));
        grads.ranks_mut().set_shard(shard);
        let refusal = refusal.or(not_finite.map(|name| {
            format!(
                "the gradient of `{name}` holds a NaN or an infinity. Nothing has changed: skip the \
                 batch with `grads.clear()`, and find the cause with `hooks::find_non_finite`"
            )
        }));

        let call = format!("{STEP}\nthe owners {owners:?}");
        let own = [squares.to_bits(), others_remain.into(), refusal.is_some().into()];
        let words = [&stepping[..], &own].concat();
        let words = self.world.run(STEP, move |world| world.link().agree(call, words))?;
        let [squares, others_remain, refuses] = [0, 1, 2].map(|at| at + owners.len());
        if let Some(rank) = words.iter().position(|words| words[refuses] != 0) {
            let theirs =
                || format!("rank {rank} holds a gradient that is not finite, or left over");
            panic!("step: {}", refusal.unwrap_or_else(theirs));
        }

        let shard = grads.ranks_mut().set_shard(None);
        for ((_, param), _) in params.iter().zip(&owners).filter(|(_, o)| **o != self.world.rank())
        {
            grads.take(param);
        }
        if self.inner.needs_grad_norm() {
            let squares: f64 = words.iter().map(|words| f64::from_bits(words[squares])).sum();
            self.inner.step_with_norm(model, grads, Some(squares.sqrt()));
        } else {
            self.inner.step(model, grads);
        }
        grads
            .ranks_mut()
            .set_shard(shard.filter(|_| words.iter().any(|words| words[others_remain] != 0)));

        let params = model.named_params_mut().into_iter().zip(owners).enumerate();
        let stepped = params.filter(|(at, (_, owner))| words[*owner][*at] != 0);
        let stepped = stepped.filter(|(_, ((_, param), _))| param.home().is_none());
        let mut stepped = stepped.map(|(_, ((_, param), owner))| (param, owner)).peekable();
        while self.world.size() > 1 && stepped.peek().is_some() {
            let (mut group, mut values) = (Vec::new(), 0);
            while let Some((param, owner)) = stepped.next_if(|_| values < VALUES_AT_A_TIME) {
                values += param.numel();
                group.push((param, owner));
            }
            self.spread(group)?;
        }
        Ok(())
    }

    /// The squared norm of this rank's gradients if the optimizer needs it, and the first on a
    /// device that is not finite, with one wait for both.
    ///
    /// A device can skip its own step without a wait, but not the steps of the other ranks.
    #[track_caller]
    fn inspect<'a>(&self, own: &[(&'a str, &Tensor)]) -> (f64, Option<&'a str>) {
        let mut readings = Readings::default();
        let is_doubtful = |grad: &Tensor| self.world.size() > 1 && grad.device() != Device::Cpu;
        let doubtful: Vec<_> = own.iter().filter(|(_, grad)| is_doubtful(grad)).collect();
        doubtful.iter().for_each(|(_, grad)| readings.push_measure(Measure::Largest, grad));
        if self.inner.needs_grad_norm() {
            own.iter().for_each(|(_, grad)| readings.push_measure(Measure::Squares, grad));
        }
        let readings = readings.read();
        let (largest, squares) = readings.split_at(doubtful.len());
        let not_finite = largest.iter().position(|largest| !largest.is_finite());
        (squares.iter().fold(0.0, |sum, own| sum + own), not_finite.map(|at| doubtful[at].0))
    }

    /// Copies each parameter from its owner to the other ranks.
    fn spread(&self, params: Vec<(&mut Param, usize)>) -> Result<()> {
        let rank = self.world.rank();
        let parts = params.iter().map(|(param, owner)| {
            let (device, dtype, shape) = (param.device(), param.dtype(), param.shape());
            let value = if *owner == rank { param.detach() } else { blank(dtype, shape) };
            WirePart::sent_by(*owner, Some(value), device, dtype, shape)
        });
        let mut parts: Vec<WirePart> = parts.collect();
        let sent: Vec<_> = parts.iter().map(|part| (part.dtype, &part.shape)).collect();
        let call = format!("{STEP}\nthe parameters {sent:?}");
        let parts = self.world.run(STEP, move |world| {
            world.link().agree(call, Vec::new())?;
            world.link().broadcast(&mut parts).map(|()| parts)
        })?;
        for ((param, _), part) in params.into_iter().zip(parts).filter(|((_, o), _)| *o != rank) {
            param.set(part.into_value());
        }
        Ok(())
    }
}

impl<O: Optimizer> Optimizer for Sharded<O> {
    fn state(&self) -> &State {
        self.inner.state()
    }

    fn state_mut(&mut self) -> &mut State {
        self.inner.state_mut()
    }

    fn buffer_names(&self) -> &[&'static str] {
        self.inner.buffer_names()
    }

    fn update(&self, update: Update<'_>) {
        self.inner.update(update);
    }

    fn needs_grad_norm(&self) -> bool {
        self.inner.needs_grad_norm()
    }

    fn lr(&self) -> f64 {
        self.inner.lr()
    }

    #[track_caller]
    fn set_lr(&mut self, lr: f64) {
        self.inner.set_lr(lr);
    }

    fn steps(&self) -> usize {
        self.inner.steps()
    }

    #[track_caller]
    fn step(&mut self, model: &mut dyn Module, grads: &mut Grads) {
        if let Err(error) = self.try_step(model, grads) {
            panic!("step: {error}");
        }
    }

    fn named_state(&self) -> Vec<(String, Tensor)> {
        let local = self.inner.named_state().into_iter();
        let (own, mut all): (Vec<_>, Vec<_>) = local.partition(|(key, _)| param_of(key).is_some());
        let gathered = self.world.run(STATE, move |world| gather_named(world, &own));
        all.extend(gathered.unwrap_or_else(|error| panic!("named_state: {error}")));
        all.sort_by(|(a, _), (b, _)| param_of(a).cmp(&param_of(b)));
        all
    }

    fn load_state(
        &mut self,
        model: &dyn Params,
        tensors: &[(String, Tensor)],
    ) -> std::result::Result<(), StateError> {
        let own = self.own_names("load_state", model);
        let kept = tensors.iter().filter(|(key, _)| param_of(key).is_none_or(|p| own.contains(p)));
        // The whole is checked first, so that every rank refuses a bad checkpoint, and alike.
        self.inner.load_state(model, tensors)?;
        self.inner.load_state(model, &kept.cloned().collect::<Vec<_>>())
    }
}

/// The named tensors of all ranks, on the host.
fn gather_named(world: &World, own: &[(String, Tensor)]) -> Result<Vec<(String, Tensor)>> {
    let words = listing::to_words(own);
    let mut own = all_on_host(own.iter().map(|(_, tensor)| tensor)).into_iter();
    let (mut names, mut parts) = (Vec::new(), Vec::new());
    for (owner, words) in world.link().agree(STATE.to_owned(), words)?.iter().enumerate() {
        for Listed { name, dtype, shape } in listing::from_words(words) {
            let value = if owner == world.rank() { own.next() } else { None };
            names.push(name);
            parts.push(WirePart::sent_by(owner, value, Device::Cpu, dtype, &shape));
        }
    }
    world.link().broadcast(&mut parts)?;
    Ok(names.into_iter().zip(parts.into_iter().map(WirePart::into_value)).collect())
}
