//! What a module holds besides parameters.

use std::sync::{Mutex, MutexGuard, PoisonError};

use gradwright_tensor::Tensor;
use gradwright_tensor::internal::{Tag, set_tag};

use crate::runtime::recording;

/// Named, saved state that takes no gradient, such as a running mean.
///
/// A forward pass may update it through `&self`. A clone is independent of the original.
#[derive(Debug)]
pub struct Buffer(Mutex<Tensor>);

impl Buffer {
    /// A buffer that holds `value`.
    pub fn new(value: Tensor) -> Self {
        Self(Mutex::new(constant(value)))
    }

    /// The present value, as a constant.
    pub fn get(&self) -> Tensor {
        self.lock().clone()
    }

    /// Replaces the value.
    pub fn set(&self, value: Tensor) {
        *self.lock() = constant(value);
    }

    fn lock(&self) -> MutexGuard<'_, Tensor> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn constant(mut value: Tensor) -> Tensor {
    set_tag(&mut value, Tag::default());
    value
}

impl Clone for Buffer {
    fn clone(&self) -> Self {
        Self::new(self.get())
    }
}

/// A field for layers that act differently in training, such as dropout.
///
/// The mode belongs to the pass: `forward!` trains, and everything else evaluates. This field lets
/// [`Module::pin_eval`](crate::Module::pin_eval) overrule that for part of a model.
#[derive(Clone, Debug, Default)]
pub struct Mode {
    pub(crate) pinned_to_eval: bool,
}

impl Mode {
    /// Whether the layer should train now.
    pub fn is_training(&self) -> bool {
        !self.pinned_to_eval && recording::is_training()
    }
}
