//! Checks of values on a device, which must not make the host wait.
//!
//! The device notes each thread's first check that fails. The next wait for that device panics with
//! its message, and so does the next wait of that thread. So nothing that was computed from the bad
//! value is ever read.

use std::collections::HashMap;
use std::panic::Location;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use crate::copy::filled_on;
use crate::expr::{Scalar, Symbol, launch};
use crate::{DType, Device, Tensor};

/// A program that never reads a number waits after this many checks, which bounds their memory.
const MOST_UNSEEN: usize = 1 << 14;

type Message = Box<dyn FnOnce(f64) -> String + Send>;

struct Unseen {
    /// On the device: which check failed, counted from 1, or 0; and the value that it refused.
    failure: [Tensor; 2],
    checks: Vec<(&'static Location<'static>, Message)>,
}

#[derive(Default)]
struct Faults {
    unseen: HashMap<(Device, ThreadId), Unseen>,
    /// Failures that another thread has met first.
    owed: HashMap<(Device, ThreadId), String>,
}

fn faults() -> MutexGuard<'static, Faults> {
    static FAULTS: LazyLock<Mutex<Faults>> = LazyLock::new(Mutex::default);
    FAULTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Panics with `message` of the first of `values` at which `bad` is true: at once on the host, and
/// otherwise at the next wait. Returns whether there is any, as a tensor of rank 0.
#[track_caller]
pub fn refuse_any(
    bad: &Tensor,
    values: &Tensor,
    message: impl FnOnce(f64) -> String + Send + 'static,
) -> Tensor {
    let (device, backend) = (bad.device(), bad.backend());
    if bad.numel() == 0 {
        return filled_on(device, &[], 0.0, DType::Bool);
    }
    let (any, position) = backend.first_max(&bad.reshaped(&[bad.numel()]), &[0]);
    let value = backend.gather(&values.reshaped(&[bad.numel()]), 0, &position.reshaped(&[1]));
    let (any, value) = (any.reshaped(&[]), value.reshaped(&[]));
    if device == Device::Cpu {
        assert!(!any.item::<bool>(), "{}", message(value.item()));
    } else {
        refuse_later(&any, &value, message);
    }
    any
}

/// Has the next wait panic with `message` of `value` if `is_bad` holds. Both have rank 0.
#[track_caller]
pub(crate) fn refuse_later(
    is_bad: &Tensor,
    value: &Tensor,
    message: impl FnOnce(f64) -> String + Send + 'static,
) {
    let (device, mut all) = (is_bad.device(), faults());
    let Unseen { failure, checks } =
        all.unseen.entry((device, thread::current().id())).or_insert_with(|| Unseen {
            failure: [(); 2].map(|()| filled_on(device, &[], 0.0, DType::F64)),
            checks: Vec::new(),
        });
    checks.push((Location::caller(), Box::new(message)));
    let count = checks.len();
    launch(DType::F64, &[is_bad, value], failure.each_mut(), |new, old| {
        let is_first = new[0] & !old[0];
        [(Symbol::number(count as f64), old[0]), (new[1], old[1])]
            .map(|(new, old)| Symbol::select(is_first, new, old))
    });
    drop(all);
    if count >= MOST_UNSEEN {
        device.synchronize();
    }
}

/// On the device, whether none of this thread's checks there has failed since the last wait.
#[track_caller]
pub(crate) fn all_passed(device: Device) -> Tensor {
    let (faults, own) = (faults(), (device, thread::current().id()));
    match faults.unseen.get(&own).filter(|_| !faults.owed.contains_key(&own)) {
        Some(unseen) => unseen.failure[0].eq(0),
        None => filled_on(device, &[], f64::from(!faults.owed.contains_key(&own)), DType::Bool),
    }
}

/// Panics if a check has failed on `device`, which has just been waited for.
#[track_caller]
pub(crate) fn raise(device: Device) {
    if thread::panicking() {
        return;
    }
    let (mut faults, own) = (faults(), (device, thread::current().id()));
    let Faults { unseen, owed } = &mut *faults;
    let mut first = owed.remove(&own);
    let read = |x: &Tensor| device.backend().download(x).data::<f64>()[0];
    let mut still_clean = None;
    for (key, Unseen { failure, mut checks }) in unseen.extract_if(|key, _| key.0 == device) {
        let failed = if checks.is_empty() { 0 } else { read(&failure[0]) as usize };
        let Some(failed) = failed.checked_sub(1) else {
            // Another thread may have ended, so only this one's record serves again.
            if key == own {
                checks.clear();
                still_clean = Some((key, Unseen { failure, checks }));
            }
            continue;
        };
        let (at, message) = checks.swap_remove(failed);
        let message = format!(
            "{} (at {at}, seen only now because it ran on {device})",
            message(read(&failure[1]))
        );
        if key == own {
            first = Some(message);
        } else {
            first.get_or_insert(owed.entry(key).or_insert(message).clone());
        }
    }
    unseen.extend(still_clean);
    drop(faults);
    if let Some(message) = first {
        panic!("{message}");
    }
}
