//! Weights and checkpoints in safetensors, data in CSV, NumPy and IDX files, shuffled batches, and
//! metrics for TensorBoard.
//!
//! # Invariants
//! - This crate knows nothing of optimizers. Their state is named tensors like any other.
//! - A save is atomic and synced: a kill or an error at any moment leaves the old file or the new
//!   one. Equal contents give equal bytes.
//! - A load that fails has changed nothing.
//! - No file causes a panic, and no size in a header is allocated before the data is known to exist.
//! - A table that can be read in two ways is refused, with the line and the option that settles it.

mod atomic;
mod batches;
mod checkpoint;
mod error;
mod format;
mod idx;
mod metrics;
mod numpy;
mod stream;
mod table;
mod weights;

pub use batches::Batches;
pub use checkpoint::Checkpoint;
pub use error::{Error, Mismatch};
pub use format::{read_tensors, write_tensors};
pub use idx::read_idx;
pub use metrics::Metrics;
pub use numpy::{read_npy, read_npz};
pub use table::{Classes, CsvOptions, DecimalMark, Table, read_csv};
pub use weights::{load, load_partial, load_state_dict, save, state_dict};
