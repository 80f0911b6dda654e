//! Layers and losses, written with `#[graph]` as a user would write them.
//!
//! # Invariants
//! - This crate knows nothing of sinks, and uses only the public API of `autodiff`.
//! - Names, layouts and initialisation are PyTorch's.
//! - Graph functions are `#[track_caller]`, so a wrong shape is reported at the user's line.

extern crate gradwright_autodiff as gradwright;

mod activation;
mod attention;
mod container;
mod conv;
mod dropout;
mod embedding;
pub mod init;
mod linear;
mod loss;
mod norm;
mod recurrent;
mod summary;

pub use activation::*;
pub use attention::*;
pub use container::*;
pub use conv::*;
pub use dropout::*;
pub use embedding::*;
pub use linear::*;
pub use loss::*;
pub use norm::*;
pub use recurrent::*;
pub use summary::*;

/// What `gradwright::prelude` takes from this crate.
#[doc(hidden)]
pub mod prelude {
    pub use crate::activation::*;
    pub use crate::attention::*;
    pub use crate::container::*;
    pub use crate::conv::*;
    pub use crate::dropout::*;
    pub use crate::embedding::*;
    pub use crate::linear::*;
    pub use crate::loss::*;
    pub use crate::norm::*;
    pub use crate::recurrent::*;
    pub use crate::summary::*;
}
