//! Elements that are computed when they are first read.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use super::Storage;
use crate::cpu::index::Picked;

pub(super) struct Deferred {
    /// Let go once `written` is set.
    recipe: Mutex<Option<Picked>>,
    written: OnceLock<Storage>,
}

impl Deferred {
    pub fn new(recipe: Picked) -> Self {
        Self { recipe: Mutex::new(Some(recipe)), written: OnceLock::new() }
    }

    fn locked(&self) -> MutexGuard<'_, Option<Picked>> {
        self.recipe.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cold]
    pub fn recipe(&self) -> Option<Picked> {
        self.locked().clone()
    }

    /// No lock is held during the work, which waits for other threads. So two readers may both do it.
    #[cold]
    pub fn written(&self) -> &Storage {
        if let Some(recipe) = self.recipe() {
            let _ = self.written.set(recipe.write_out());
            *self.locked() = None;
        }
        self.written.get().expect("it was set before the recipe was let go")
    }

    #[cold]
    pub fn written_mut(&mut self) -> &mut Storage {
        self.written();
        self.written.get_mut().expect("it was just set")
    }
}
