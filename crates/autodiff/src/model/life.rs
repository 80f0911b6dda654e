//! What a parameter shares with the sinks that were made for it.

use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use gradwright_tensor::internal::{Fingerprint, packed};
use gradwright_tensor::{Device, Tensor};

use super::home::Home;

/// The private steps that a parameter's values come from.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum PrivateSteps {
    /// There were none.
    #[default]
    None,
    /// Rows of sampling rate, noise multiplier and steps.
    Taken(Arc<[[f64; 3]]>),
    /// The values are from a checkpoint that does not say.
    Unknown,
}

/// Which parameter another was cloned from, and where, if the user wrote that clone out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Descent {
    /// The id of the first parameter in a line of clones.
    pub ancestor: u64,
    /// The id that the latest `param.clone()` in that line made, and its line.
    pub branch: Option<(u64, &'static Location<'static>)>,
}

/// The state of one parameter that can be seen without its model.
#[derive(Debug)]
pub struct Life {
    pub(crate) id: u64,
    pub(crate) descent: Descent,
    /// How often the values have been replaced.
    version: AtomicU64,
    /// One more than the version that last got a gradient.
    swept: AtomicU64,
    /// Cloned by each sink that holds a gradient for a step.
    holders: Arc<()>,
    is_watched: AtomicBool,
    fingerprint: Mutex<Fingerprint>,
    device: Mutex<Device>,
    home: Mutex<Option<Arc<Home>>>,
    private_steps: Mutex<PrivateSteps>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Life {
    /// A new parameter's, which descends from no other unless `descent` of its id says so.
    pub(crate) fn new(device: Device, descent: impl FnOnce(u64) -> Descent) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Arc::new(Self {
            id,
            descent: descent(id),
            version: AtomicU64::new(0),
            swept: AtomicU64::new(0),
            holders: Arc::new(()),
            is_watched: AtomicBool::new(false),
            fingerprint: Mutex::default(),
            device: Mutex::new(device),
            home: Mutex::default(),
            private_steps: Mutex::default(),
        })
    }

    /// The parameter's id.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// How often the values have been replaced.
    pub fn version(&self) -> u64 {
        self.version.load(Relaxed)
    }

    /// Notes new values, and returns their version. Only the parameter's owner calls this.
    pub(crate) fn replaced_by(&self, values: &Tensor) -> u64 {
        if self.is_watched.load(Relaxed) {
            *locked(&self.fingerprint) = Fingerprint::of(&packed(values));
        }
        let version = self.version() + 1;
        self.version.store(version, Relaxed);
        version
    }

    /// Keeps a [`fingerprint`](Self::fingerprint) from the next change on.
    pub fn watch(&self) {
        self.is_watched.store(true, Relaxed);
    }

    /// Whether ranks compare their replicas of it.
    pub fn is_watched(&self) -> bool {
        self.is_watched.load(Relaxed)
    }

    /// Equal for equal values, so that ranks can compare their replicas.
    pub fn fingerprint(&self) -> Fingerprint {
        locked(&self.fingerprint).clone()
    }

    /// Where the values are.
    pub fn device(&self) -> Device {
        *locked(&self.device)
    }

    pub(crate) fn note_move(&self, device: Device) {
        *locked(&self.device) = device;
    }

    /// The one rank that holds the values, unless all do.
    pub fn home(&self) -> Option<Arc<Home>> {
        locked(&self.home).clone()
    }

    pub(crate) fn note_home(&self, home: Option<Arc<Home>>) {
        *locked(&self.home) = home;
    }

    /// Notes a gradient for the present values. It awaits its step until `holder` is dropped.
    pub(crate) fn hold_gradient(&self, holder: &mut Option<Arc<()>>) {
        self.swept.store(self.version() + 1, Relaxed);
        holder.get_or_insert_with(|| self.holders.clone());
    }

    /// Whether some sink holds a gradient for the present values, which no step has used.
    pub fn awaits_step(&self) -> bool {
        self.swept.load(Relaxed) == self.version() + 1 && Arc::strong_count(&self.holders) > 1
    }

    /// The private steps that the values come from, to read or to replace.
    pub fn private_steps(&self) -> MutexGuard<'_, PrivateSteps> {
        locked(&self.private_steps)
    }

    /// Notes that the values now come from others, which have been through these steps.
    pub fn inherit(&self, steps: PrivateSteps) {
        if steps != PrivateSteps::None {
            *self.private_steps() = steps;
        }
    }
}
