//! Kernels that treat each element alone.
//!
//! Each op is a scalar formula. `tiles` feeds it contiguous slices whatever the strides, so only
//! one short loop is compiled for each op.

mod binary;
mod float;
mod masks;
pub mod math;
mod tiles;
mod unary;

pub use binary::{Binary, binary_backward};
pub(crate) use binary::{add_scaled, assign, binary};
pub(crate) use masks::{Comparison, choose, compare};
pub(crate) use unary::unary;
pub use unary::{Unary, unary_backward};
