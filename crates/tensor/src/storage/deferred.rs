//! Elements on the host that are computed when they are first read.
//!
//! A kernel that knows a [`Recipe`] may use it instead. Any other sees ordinary storage.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::{Memory, Storage};
use crate::cpu::index::{Picked, Spaced};
use crate::layout::Layout;
use crate::tag::Tag;
use crate::{DType, Device, Tensor};

/// What the elements will be.
#[derive(Clone)]
pub(crate) enum Recipe {
    Picked(Picked),
    Spaced(Spaced),
}

impl Recipe {
    /// The row-major tensor of these elements.
    #[track_caller]
    pub fn deferred(self, dtype: DType, shape: &[usize]) -> Tensor {
        let layout = Layout::row_major(shape);
        crate::room::expect_room(dtype, &layout);
        let deferred = Deferred { recipe: Mutex::new(Some(self)), written: OnceLock::new() };
        let memory = Memory::Deferred(Box::new(deferred));
        let storage = Arc::new(Storage { memory, dtype, device: Device::Cpu });
        Tensor { storage, layout, tag: Tag::default() }
    }

    fn write_out(&self) -> Storage {
        let written = match self {
            Self::Picked(picked) => picked.write_out(),
            Self::Spaced(spaced) => spaced.write_out(),
        };
        Arc::into_inner(written.storage).expect("it is new")
    }
}

pub(super) struct Deferred {
    /// Let go once the elements are written.
    recipe: Mutex<Option<Recipe>>,
    written: OnceLock<Storage>,
}

impl Deferred {
    fn locked(&self) -> MutexGuard<'_, Option<Recipe>> {
        self.recipe.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cold]
    pub fn recipe(&self) -> Option<Recipe> {
        self.locked().clone()
    }

    /// The tasks of a kernel may all ask at once. One of them does the work alone, so it never waits for
    /// those that wait for it.
    #[cold]
    pub fn written(&self) -> &Storage {
        self.written.get_or_init(|| {
            let written = self.recipe().expect("it is kept until now").write_out();
            *self.locked() = None;
            written
        })
    }

    #[cold]
    pub fn written_mut(&mut self) -> &mut Storage {
        self.written();
        self.written.get_mut().expect("it was just set")
    }
}
