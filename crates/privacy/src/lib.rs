//! DP-SGD and its accountant for gradwright.

/// What `gradwright::prelude` takes from this crate.
#[doc(hidden)]
pub mod prelude {}
