//! Bringing a block's sharded parameters together for one call.

use std::sync::Arc;

use gradwright_autodiff::__internal::tensor::mix;
use gradwright_autodiff::__internal::{Pullback, VisitorMut};
use gradwright_autodiff::__private::{Cotangent, Sweep};
use gradwright_autodiff::{Module, Param};

use crate::World;
use crate::error::Result;
use crate::homes::Address;
use crate::transport::WirePart;

/// A copy of `block` in which the parameters that [`World::shard_parameters`] has spread are whole.
///
/// Call it inside a `#[graph(recompute)]` function. The weights then exist only while the block
/// runs, and are gathered again for its backward. Elsewhere in a pass they stay until the backward
/// has used them. Either way the block's gradients leave for their ranks as soon as it has been
/// swept, if the sink is [`sharded`](crate::Distributed::sharded).
///
/// The copy shares the block's buffers. If nothing in it is sharded, nothing is sent. Otherwise this
/// is a collective, also in evaluation: every rank must gather the same blocks in the same order, and
/// run them on no rows if it has no data. It panics with the [`Error`](crate::Error) if that fails.
///
/// ```
/// # extern crate gradwright_autodiff as gradwright;
/// # use gradwright::*;
/// # use gradwright_parallel::*;
/// #[derive(Module, Clone)]
/// struct Block {
///     weight: Param,
/// }
///
/// #[graph]
/// impl Block {
///     #[graph(recompute)]
///     fn forward(&self, x: &Tensor) -> Tensor {
///         x.linear(&gathered(self).weight, None).tanh()
///     }
/// }
/// ```
#[track_caller]
pub fn gathered<M: Module + Clone>(block: &M) -> M {
    gather(block).0
}

#[doc(hidden)]
#[allow(non_camel_case_types)]
pub enum gathered {}

impl gathered {
    /// The pullback comes after those of all ops that read the copy.
    #[track_caller]
    pub fn __graph<M: Module + Clone>(block: &M) -> (M, EndOfBlock) {
        gather(block)
    }
}

/// Tells the sink that a gathered block has been swept.
#[doc(hidden)]
#[derive(Clone, Default)]
pub struct EndOfBlock {
    ids: Vec<u64>,
    /// Holds buckets back, since a replay before this gathers.
    _awaited: Option<Arc<()>>,
}

impl Pullback for EndOfBlock {
    fn back(self, d_out: Cotangent, sweep: &mut Sweep<'_>, d_inputs: &mut [Cotangent]) {
        d_inputs[0] += d_out;
        if !self.ids.is_empty() {
            sweep.end_block(&self.ids);
        }
    }
}

#[track_caller]
fn gather<M: Module + Clone>(block: &M) -> (M, EndOfBlock) {
    let mut copy = block.clone();
    let mut all = VisitorMut::default();
    copy.visit_mut(&mut all);
    for ((_, buffer), (_, original)) in all.buffers.into_iter().zip(block.named_buffers()) {
        buffer.alias(original);
    }
    let params = all.params.into_iter().map(|(_, param)| param);
    let sharded = params.filter(|param| param.home().is_some_and(|home| !home.is_expert));
    match fill(sharded.collect()) {
        Ok(end) => (copy, end),
        Err(error) => panic!("gathered: {error}"),
    }
}

/// Gives each of these clones the values that its rank holds.
fn fill(params: Vec<&mut Param>) -> Result<EndOfBlock> {
    let Some(first) = params.first().and_then(|param| param.home()) else {
        return Ok(EndOfBlock::default());
    };
    let Address { world, number } = Address::of(first);
    let (mut parts, mut hash) = (Vec::new(), 0);
    for (param, home) in params.iter().filter_map(|param| Some((param, param.home()?))) {
        let (own, shape) = (home.is_here.then(|| param.detach()), param.shape());
        parts.push(WirePart::sent_by(home.rank, own, param.device(), param.dtype(), shape));
        hash = mix(hash, Address::of(home).number);
    }
    let call = format!(
        "the gathering of `{}` (tensor {number}), whose block every rank must run\nthe block {hash:x}",
        first.name
    );
    let parts = world.run("the gathering of a block", move |world: &World| {
        world.link().agree(call, Vec::new())?;
        world.link().broadcast(&mut parts).map(|()| parts)
    })?;
    let ids = params.iter().map(|param| param.id()).collect();
    let end = EndOfBlock { ids, _awaited: Some(world.backward().awaited.clone()) };
    params.into_iter().zip(parts).for_each(|(param, part)| param.fill(part.into_value()));
    Ok(end)
}
