//! Optimizers, learning-rate schedules and gradient clipping, with PyTorch's definitions.
//!
//! # Invariants
//! - This crate knows nothing of files or transports. State goes in and out as named tensors.
//! - An absent gradient is not a zero gradient: its parameter is not decayed, and its state neither
//!   changes nor comes into being.
//! - A step clears the gradients of exactly the parameters that it was given.
//! - A step that panics over its arguments, or a load that fails, has changed nothing.

mod adam;
mod clip;
mod group;
mod lamb;
mod lazy_adam;
mod optimizer;
mod range;
mod reader;
mod rmsprop;
mod schedule;
mod sgd;
mod state;

pub use adam::{Adam, AdamW};
pub use clip::{
    Norm, clip_each_grad_norm, clip_grad_norm, clip_grad_norm_by, clip_grad_value, grad_norm,
};
pub use group::Group;
pub use lamb::Lamb;
pub use lazy_adam::LazyAdam;
pub use optimizer::{Optimizer, Update};
pub use reader::StateError;
pub use rmsprop::RmsProp;
pub use schedule::{BatchScaling, Schedule};
pub use sgd::Sgd;
pub use state::State;

/// What sharding needs. No stability is promised.
#[doc(hidden)]
pub mod __internal {
    pub use crate::state::param_of;
}
