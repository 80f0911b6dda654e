//! Models: parameters, other state, and the one traversal that names them.

pub(crate) mod add_on;
pub(crate) mod buffer;
mod clones;
pub(crate) mod fields;
pub(crate) mod hidden;
pub(crate) mod home;
pub(crate) mod index;
pub(crate) mod journal;
pub(crate) mod life;
pub(crate) mod member;
pub(crate) mod mode;
pub(crate) mod module;
pub(crate) mod names;
pub(crate) mod param;
mod state;
pub(crate) mod visit;
