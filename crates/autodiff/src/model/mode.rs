//! Whether a layer trains or evaluates.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use crate::recording;

/// A field for layers that act differently in training, such as dropout.
///
/// The mode belongs to the pass: `forward!` trains, and everything else evaluates. This field lets
/// [`Module::pin_eval`](crate::Module::pin_eval) overrule that for part of a model. Beside a
/// [`Buffer`](crate::Buffer), so does [`Module::freeze`](crate::Module::freeze).
#[derive(Clone, Debug, Default)]
pub struct Mode {
    #[doc(hidden)]
    pub is_pinned: bool,
    #[doc(hidden)]
    pub is_frozen: bool,
    peers: Option<Arc<AssertUnwindSafe<Box<dyn Any + Send + Sync>>>>,
}

impl Mode {
    /// Whether the layer should train now.
    pub fn is_training(&self) -> bool {
        !(self.is_pinned || self.is_frozen) && recording::is_training()
    }

    /// For a layer whose statistics span the ranks: a layer that joins all their rows.
    #[doc(hidden)]
    pub fn peers<L: Any>(&self) -> Option<&L> {
        self.peers
            .as_ref()
            .map(|peers| peers.0.downcast_ref().expect("it is the type that was set"))
    }

    #[doc(hidden)]
    pub fn set_peers(&mut self, all_gather: impl Any + Send + Sync) {
        self.peers = Some(Arc::new(AssertUnwindSafe(Box::new(all_gather))));
    }
}
