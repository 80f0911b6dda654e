//! Gradient hooks, reports and NaN search for gradwright.

/// What `gradwright::prelude` takes from this crate.
#[doc(hidden)]
pub mod prelude {}
