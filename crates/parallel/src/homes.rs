//! Leaving a parameter's values to one rank.

use std::cmp::Reverse;
use std::fmt::Write;
use std::panic::AssertUnwindSafe;
use std::sync::{MutexGuard, PoisonError};

use gradwright_autodiff::__internal::Home;
use gradwright_autodiff::{Module, Param};

use crate::World;
use crate::error::Result;
use crate::transport::WirePart;

const PLACING: &str = "the spreading of parameters";

/// How many values each rank has been given.
#[derive(Clone)]
pub(crate) struct Loads {
    /// Frozen parameters have no gradient or state, so they must not upset the balance of the others.
    trained_and_frozen: [Vec<usize>; 2],
    tensors: u64,
}

impl Loads {
    pub fn new(ranks: usize) -> Self {
        Self { trained_and_frozen: [vec![0; ranks], vec![0; ranks]], tensors: 0 }
    }

    /// Gives `param` to `rank`, or else to the rank that has least. Returns that rank.
    pub fn give(&mut self, param: &Param, rank: Option<usize>) -> usize {
        let loads = &mut self.trained_and_frozen[usize::from(param.is_frozen())];
        let rank = rank.or((0..loads.len()).min_by_key(|&rank| loads[rank])).unwrap_or(0);
        loads[rank] += param.numel();
        self.tensors += 1;
        rank
    }
}

/// What this crate keeps in a [`Home`].
pub(crate) struct Address {
    pub world: World,
    /// Tells the parameter from all others, and is the same on every rank.
    pub number: u64,
}

impl Address {
    pub fn of(home: &Home) -> &Self {
        home.world.downcast_ref().expect("`place` made it")
    }
}

impl World {
    /// Leaves each parameter of `blocks` to one rank, with rank 0's values, and frees it on the
    /// others (ZeRO stage 3). From then on, reach a block through [`gathered`](fn@crate::gathered).
    ///
    /// Call it before [`Sharded::new`](crate::Sharded::new) and [`across`](crate::Across::across),
    /// on a whole model or on any parts. To build a model that no rank could hold, call it on each
    /// block as that is made. It skips parameters that one rank holds already, and in a world of one
    /// it does nothing.
    ///
    /// # Errors
    /// If the ranks' modules differ.
    #[track_caller]
    pub fn shard_parameters(&self, blocks: &mut (impl Module + ?Sized)) -> Result<()> {
        let mut params = blocks.named_params_mut();
        params.retain(|(_, param)| param.home().is_none());
        params.sort_by_key(|(_, param)| Reverse(param.numel()));
        self.place(params, None)
    }

    /// Leaves the parameters to the rank of their expert, or else to the ranks that have least.
    #[track_caller]
    pub(crate) fn place(
        &self,
        params: Vec<(String, &mut Param)>,
        expert_on: Option<usize>,
    ) -> Result<()> {
        if self.size() == 1 {
            return Ok(());
        }
        let mut call = PLACING.to_owned();
        for (name, param) in &params {
            assert!(
                !param.life().is_watched() && param.home().is_none(),
                "`{name}` is already joined to the other ranks. Spread a model over them once, and \
                 before `across`"
            );
            let (dtype, shape) = (param.dtype(), param.shape());
            let frozen = if param.is_frozen() { " (frozen)" } else { "" };
            write!(call, "\n`{name}` {dtype} {shape:?}{frozen}").expect("a string takes text");
        }
        self.run(PLACING, move |world| world.link().agree(call, Vec::new()))?;

        for (name, param) in params {
            let rank = self.loads().give(param, expert_on);
            if rank != 0 {
                self.send_from_root(param, rank)?;
            }
            let address = Address { world: self.clone(), number: self.placed() };
            param.leave_to(Home {
                rank,
                is_here: rank == self.rank(),
                is_expert: expert_on.is_some(),
                name,
                world: AssertUnwindSafe(Box::new(address)),
            });
        }
        Ok(())
    }

    fn send_from_root(&self, param: &mut Param, to: usize) -> Result<()> {
        let own = self.is_root().then(|| param.detach());
        let mut parts = [WirePart::sent_by(0, own, param.device(), param.dtype(), param.shape())];
        let [part] = self.run(PLACING, move |world| {
            world.link().agree(PLACING.to_owned(), Vec::new())?;
            world.link().broadcast(&mut parts).map(|()| parts)
        })?;
        if self.rank() == to {
            param.set(part.into_value());
        }
        Ok(())
    }

    /// How many parameters have been placed, which is the same on every rank.
    pub(crate) fn placed(&self) -> u64 {
        self.loads().tensors
    }

    fn loads(&self) -> MutexGuard<'_, Loads> {
        self.homes().lock().unwrap_or_else(PoisonError::into_inner)
    }
}
