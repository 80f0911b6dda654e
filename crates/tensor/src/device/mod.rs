//! Where a tensor's elements are, and moving them.

mod counts;
pub(crate) mod faults;
mod simulated;
pub(crate) mod together;
mod transfer;

use std::cell::Cell;
use std::fmt;
use std::str::FromStr;

pub(crate) use self::counts::Ledger;
pub use self::counts::{Counts, MemoryUse};
use self::simulated::Simulated;
use crate::backend::Backend;
use crate::cpu::Cpu;
use crate::cuda::Cuda;
use crate::{DType, Tensor, copy};

/// Where a tensor's elements are, and where its ops run.
///
/// It prints and parses as `cpu`, `cuda:0` or `simulated:0`, and a number of 0 may be left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Device {
    /// The host.
    #[default]
    Cpu,
    /// The NVIDIA card with this number, among those that the driver shows.
    Cuda(usize),
    /// A stand-in for an accelerator, which [counts](Self::counts) its work. It is slow, and is for
    /// finding mixed devices and waits. Each number is a device of its own.
    Simulated(u16),
}

/// Why a device cannot be used, and what to do about it.
#[derive(Clone, thiserror::Error)]
#[error("{0}")]
pub struct DeviceError(String);

/// As `Display`, since that is how an error that leaves `main` is printed.
impl fmt::Debug for DeviceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

thread_local! {
    static PLACED_ON: Cell<Device> = const { Cell::new(Device::Cpu) };
}

/// Runs `make`, and has the constructors that it calls on this thread put tensors on `device`.
///
/// ```
/// # use gradwright_tensor::*;
/// let x = with_device(Device::Simulated(0), || Tensor::ones([2]));
/// assert_eq!((x.device(), Tensor::ones([2]).device()), (Device::Simulated(0), Device::Cpu));
/// ```
pub fn with_device<R>(device: Device, make: impl FnOnce() -> R) -> R {
    struct Restore(Device);
    impl Drop for Restore {
        fn drop(&mut self) {
            PLACED_ON.set(self.0);
        }
    }
    let _restore = Restore(PLACED_ON.replace(device));
    make()
}

/// Where this thread's constructors put tensors now.
pub fn placed_on() -> Device {
    PLACED_ON.get()
}

impl Device {
    /// Waits until the device has done all its work, and panics if one of its checks failed.
    #[track_caller]
    pub fn synchronize(self) {
        copy::filled_on(self, &[0], 0.0, DType::F32).read();
    }

    /// Makes sure that the device can be used. Its first use would, and would panic where this fails.
    ///
    /// # Errors
    /// If a driver, a library or the card is missing, or the driver is too old.
    pub fn open(self) -> Result<Self, DeviceError> {
        match self {
            Self::Cuda(number) => Cuda::get(number)
                .map(|_| self)
                .map_err(|why| DeviceError(format!("cannot use {self}: {why}"))),
            _ => Ok(self),
        }
    }

    /// The work that a device has been given so far, by all threads. The CPU counts none.
    pub fn counts(self) -> Counts {
        match self {
            Self::Cpu => Counts::default(),
            Self::Cuda(number) => {
                Cuda::get(number).map(|card| card.ledger.counts()).unwrap_or_default()
            }
            Self::Simulated(number) => Simulated::get(number).ledger.counts(),
        }
    }

    /// A card's memory, over all threads. It does not wait. `None` for another device, or for a card
    /// that cannot be [opened](Self::open).
    pub fn memory(self) -> Option<MemoryUse> {
        Some(self.card()?.allocator.usage())
    }

    /// Lowers the peaks of [`memory`](Self::memory) to the present values.
    pub fn reset_peak_memory(self) {
        if let Some(card) = self.card() {
            card.allocator.reset_peaks();
        }
    }

    pub(crate) fn card(self) -> Option<&'static Cuda> {
        if let Self::Cuda(number) = self { Cuda::get(number).ok() } else { None }
    }

    #[inline]
    #[track_caller]
    pub(crate) fn backend(self) -> &'static dyn Backend {
        match self {
            Self::Cpu => &Cpu,
            Self::Cuda(number) => match Cuda::get(number) {
                Ok(card) => card,
                Err(why) => panic!("cannot use {self}: {why}"),
            },
            Self::Simulated(number) => Simulated::get(number),
        }
    }

    /// The device of inputs of which some may be numbers on the host.
    #[inline]
    pub(crate) fn of(inputs: &[&Tensor]) -> Self {
        inputs.iter().map(|x| x.device()).find(|&device| device != Self::Cpu).unwrap_or_default()
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(number) => write!(f, "cuda:{number}"),
            Self::Simulated(number) => write!(f, "simulated:{number}"),
        }
    }
}

impl FromStr for Device {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, number) = text.split_once(':').unwrap_or((text, "0"));
        match (kind, number.parse::<u16>()) {
            ("cpu", Ok(0)) => Ok(Self::Cpu),
            ("cuda", Ok(number)) => Ok(Self::Cuda(usize::from(number))),
            ("simulated", Ok(number)) => Ok(Self::Simulated(number)),
            _ => Err(format!(
                "{text:?} is no device; give `cpu`, `cuda`, `cuda:NUMBER` or `simulated`"
            )),
        }
    }
}
