//! What the examples, tests and benchmarks share.

pub mod data;
pub mod flags;
pub mod placement;
pub mod plot;
pub mod train;
