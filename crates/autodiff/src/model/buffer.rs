//! Saved state that takes no gradient.

use std::marker::PhantomPinned;

use gradwright_tensor::Tensor;

use super::clones;
use super::journal::{self, BufferCell};
use super::state::as_state;

/// Named, saved state that takes no gradient, such as a running mean.
///
/// A forward pass may change it through `&self`. A clone is independent of the original. Over ranks,
/// each reduction averages it, or for integers takes the largest.
#[derive(Debug)]
pub struct Buffer {
    cell: BufferCell,
    is_per_rank: bool,
    is_saved: bool,
    /// See [`hidden`](super::hidden).
    _visible_in_types: PhantomPinned,
}

impl Buffer {
    /// A buffer that holds `value`. It panics as [`set`](Self::set) does.
    #[track_caller]
    pub fn new(value: Tensor) -> Self {
        Self::holding(as_state("Buffer::new", value), false)
    }

    /// A buffer that ranks do not average, such as a queue of each rank's own samples. A checkpoint
    /// holds only the value on the rank that saves it.
    #[track_caller]
    pub fn per_rank(value: Tensor) -> Self {
        Self::holding(as_state("Buffer::per_rank", value), true)
    }

    fn holding(value: Tensor, is_per_rank: bool) -> Self {
        let cell = BufferCell::new(value);
        Self { cell, is_per_rank, is_saved: true, _visible_in_types: PhantomPinned }
    }

    /// Keeps this buffer out of files, as for a table that the constructor computes. It still
    /// follows `set_dtype` and `set_device`.
    #[must_use]
    pub fn unsaved(self) -> Self {
        Self { is_saved: false, ..self }
    }

    /// Whether files hold it.
    pub fn is_saved(&self) -> bool {
        self.is_saved
    }

    /// The present value, as a constant.
    pub fn get(&self) -> Tensor {
        journal::read(|| self.cell.lock().0.clone())
    }

    /// Replaces the value.
    ///
    /// # Panics
    /// Inside a pass, if `value` needs a gradient, which the buffer would cut. Anywhere, if it was
    /// computed from samples marked with [`Tensor::as_samples`].
    #[track_caller]
    pub fn set(&self, value: Tensor) {
        self.write("Buffer::set", |_| value);
    }

    /// Replaces the value by `change(value)` in one move, so that passes on other threads lose no
    /// update. `change` must not use this buffer. It panics as [`set`](Self::set) does.
    #[track_caller]
    pub fn update(&self, change: impl FnOnce(&Tensor) -> Tensor) {
        self.write("Buffer::update", change);
    }

    #[track_caller]
    fn write(&self, op: &str, change: impl FnOnce(&Tensor) -> Tensor) {
        // `change` runs in a replay too, on the value that it saw, since it may draw or read.
        let mut held = self.cell.lock();
        let new = as_state(op, change(&journal::read(|| held.0.clone())));
        if journal::may_write(&self.cell, &held) {
            *held = (new, held.1 + 1);
        }
    }

    /// Makes this clone another name for `original`, so that a write to one shows in both.
    #[doc(hidden)]
    pub fn alias(&mut self, original: &Self) {
        self.cell = original.cell.clone();
    }

    /// What ranks need to average it, unless it is each rank's own.
    #[doc(hidden)]
    pub fn shared_cell(&self) -> Option<BufferCell> {
        (!self.is_per_rank).then(|| self.cell.clone())
    }
}

impl Clone for Buffer {
    fn clone(&self) -> Self {
        clones::count();
        Self {
            is_saved: self.is_saved,
            ..Self::holding(self.cell.lock().0.clone(), self.is_per_rank)
        }
    }
}
