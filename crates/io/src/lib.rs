//! Checkpoints and data files for gradwright.

/// What `gradwright::prelude` takes from this crate.
#[doc(hidden)]
pub mod prelude {}
