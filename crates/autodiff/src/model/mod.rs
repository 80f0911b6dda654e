//! Models: parameters, other state, and the one traversal that names them.

pub(crate) mod fields;
pub(crate) mod index;
pub(crate) mod layer;
pub(crate) mod module;
pub(crate) mod param;
pub(crate) mod state;
pub(crate) mod visit;
