//! Data-parallel training on threads and MPI for gradwright.

/// What `gradwright::prelude` takes from this crate.
#[doc(hidden)]
pub mod prelude {}
