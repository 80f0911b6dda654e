//! Weights and training checkpoints in safetensors, IDX data files, and shuffled batches.
//!
//! # Invariants
//! - This crate knows nothing of optimizers. Their state is named tensors like any other.
//! - A save is atomic and synced: a kill or an error at any moment leaves the old file or the new
//!   one. Equal contents give equal bytes.
//! - A load that fails has changed nothing.
//! - No file causes a panic, and no size in a header is allocated before the data is known to exist.

mod atomic;
mod batches;
mod checkpoint;
mod error;
mod format;
mod idx;
mod weights;

pub use batches::Batches;
pub use checkpoint::Checkpoint;
pub use error::{Error, Mismatch};
pub use format::{read_tensors, write_tensors};
pub use idx::read_idx;
pub use weights::{load, load_partial, load_state_dict, save, state_dict};

/// What `gradwright::prelude` takes from this crate.
#[doc(hidden)]
pub mod prelude {
    pub use crate::{Batches, Checkpoint};
}
