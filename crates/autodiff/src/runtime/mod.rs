//! What runs during a backward pass, and the pullbacks that a forward pass leaves for it.

pub(crate) mod collect;
pub(crate) mod cotangent;
pub(crate) mod edge;
pub(crate) mod factored;
pub(crate) mod inputs;
pub(crate) mod linear_map;
pub(crate) mod lockstep;
pub(crate) mod offload;
pub(crate) mod op;
pub(crate) mod outline;
mod parts;
pub(crate) mod pullback;
pub(crate) mod recompute;
pub(crate) mod region;
pub(crate) mod rule;
pub(crate) mod spread;
pub(crate) mod steady;
pub(crate) mod sweep;
mod thin;
pub(crate) mod trace;
pub(crate) mod verdict;
