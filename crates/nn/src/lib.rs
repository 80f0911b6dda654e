//! Layers and losses, written with `#[graph]` as a user would write them.
//!
//! # Invariants
//! - This crate knows nothing of sinks, and uses only what programs and their macros use of `autodiff`.
//! - Names, layouts and initialisation are PyTorch's.
//! - Graph functions are `#[track_caller]`, so a wrong shape is reported at the user's line.

extern crate gradwright_autodiff as gradwright;

mod activation;
mod attention;
mod block_dropout;
mod container;
mod conv;
mod conv_transpose;
mod dropout;
mod embedding;
pub mod init;
mod kv_cache;
mod linear;
mod lora;
mod loss;
mod norm;
mod padding;
mod pool1d;
mod recurrent;
mod rotary;
mod sequence;
mod sparse;
mod summary;
mod synchronized;
mod transformer;

pub use activation::*;
pub use attention::*;
pub use block_dropout::*;
pub use container::*;
pub use conv::*;
pub use conv_transpose::*;
pub use dropout::*;
pub use embedding::*;
pub use kv_cache::*;
pub use linear::*;
pub use lora::*;
pub use loss::*;
pub use norm::*;
pub use padding::*;
pub use pool1d::*;
pub use recurrent::*;
pub use rotary::*;
pub use sequence::*;
pub use sparse::*;
pub use summary::*;
pub use transformer::*;
