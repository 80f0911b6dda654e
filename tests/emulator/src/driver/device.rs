//! Devices and their primary contexts.

use std::cell::Cell;
use std::ffi::c_int;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use super::stream::Stream;
use super::{Machine, Out, export, give, machine};
use crate::error::{Error, Result, refuse, report};
use crate::memory::Clock;
use crate::settings::{DEFAULT_SHARED, MAX_BLOCK, MAX_GRID, MAX_THREADS, SETTINGS};

const NAME: &str = "gradwright emulator";

/// The handle of the first device's context.
const FIRST_CONTEXT: usize = 0x1000;

#[derive(Default)]
pub struct Device {
    /// How often its context is retained.
    references: usize,
    pub default_stream: usize,
    /// The work of streams that were destroyed.
    pub orphaned_work: Clock,
    pub bytes_in_use: usize,
    /// The sticky error, which lasts as long as the context.
    fault: Option<Error>,
}

thread_local!(static CURRENT: Cell<Option<usize>> = const { Cell::new(None) });

impl Machine {
    fn initialised(&self) -> Result {
        if self.devices.is_empty() {
            refuse!(NotInitialized, "cuInit has not succeeded")
        } else {
            Ok(())
        }
    }

    fn ordinal(&self, device: c_int) -> Result<usize> {
        self.initialised()?;
        match usize::try_from(device) {
            Ok(device) if device < self.devices.len() => Ok(device),
            _ => refuse!(InvalidDevice, "there is no device {device}"),
        }
    }

    /// The device of this thread's context, unless it has failed.
    pub fn current(&self) -> Result<usize> {
        self.initialised()?;
        match CURRENT.get() {
            None => refuse!(InvalidContext, "this thread has no current context"),
            Some(device) if self.devices[device].references == 0 => {
                refuse!(ContextIsDestroyed, "the context of device {device} was released")
            }
            Some(device) => self.healthy(device).map(|()| device),
        }
    }

    pub fn healthy(&self, device: usize) -> Result {
        self.devices[device].fault.clone().map_or(Ok(()), Err)
    }

    /// Records the failure of queued work. As with a real driver, it is later calls that report it.
    pub fn fault(&mut self, device: usize, error: Error) {
        report(format_args!("{}", error.message));
        self.devices[device].fault.get_or_insert(error);
    }

    fn destroy_context(&mut self, device: usize) {
        self.synchronize_device(device);
        self.global.free_device(device);
        self.streams.remove_if(|stream| stream.device == device);
        self.events.remove_if(|event| event.device == device);
        self.modules.remove_if(|module| module.device == device);
        self.functions.remove_if(|function| function.device == device);
        self.blas.remove_if(|blas| blas.device == device);
        self.devices[device] = Device::default();
    }
}

/// The numbers are those of `CUdevice_attribute`, and the values those of an H100.
fn attribute(number: usize) -> Option<usize> {
    Some(match number {
        1 => MAX_THREADS as usize,
        2..=4 => MAX_BLOCK[number - 2] as usize,
        5..=7 => MAX_GRID[number - 5] as usize,
        8 => DEFAULT_SHARED,
        9 => 64 << 10,       // constant memory
        10 => 32,            // the size of a warp
        12 | 82 => 64 << 10, // registers of a block, and of a multiprocessor
        16 => 132,           // multiprocessors
        38 => 50 << 20,      // the L2 cache
        39 => 2048,          // threads of a multiprocessor
        41 => 1,             // unified addressing
        75 => SETTINGS.capability / 10,
        76 => SETTINGS.capability % 10,
        81 => SETTINGS.max_shared() + 1024, // shared memory of a multiprocessor
        97 => SETTINGS.max_shared(),
        106 => 32, // blocks of a multiprocessor
        115 => 0,  // memory pools, which are not emulated
        _ => return None,
    })
}

/// The same in every process of a host, and different on another.
pub fn uuid(device: usize) -> [u8; 16] {
    static HOST: LazyLock<u64> = LazyLock::new(|| {
        let mut hasher = DefaultHasher::new();
        std::fs::read("/proc/sys/kernel/hostname").ok().hash(&mut hasher);
        hasher.finish()
    });
    (u128::from(*HOST) << 64 | device as u128).to_be_bytes()
}

unsafe extern "C" {
    safe fn atexit(callback: extern "C" fn()) -> c_int;
}

extern "C" fn print_counts() {
    let machine = machine();
    eprint!("{}{}", machine.counts, machine.nccl);
}

export! {
    fn cuInit[machine](flags: u32) {
        if flags != 0 {
            return refuse!(InvalidValue, "the flags must be 0");
        }
        if SETTINGS.devices == 0 {
            return refuse!(NoDevice, "GRADWRIGHT_EMULATOR_DEVICES is 0");
        }
        if machine.devices.is_empty() && SETTINGS.counts {
            atexit(print_counts);
        }
        machine.devices.resize_with(SETTINGS.devices, Device::default);
        Ok(())
    }

    fn cuDriverGetVersion[_](version: Out<c_int>) {
        give(version, SETTINGS.driver_version as c_int)
    }

    fn cuDeviceGetCount[machine](count: Out<c_int>) {
        machine.initialised()?;
        give(count, machine.devices.len() as c_int)
    }

    fn cuDeviceGet[machine](device: Out<c_int>, ordinal: c_int) {
        give(device, machine.ordinal(ordinal)? as c_int)
    }

    fn cuDeviceGetName[machine](name: *mut u8, room: c_int, device: c_int) {
        machine.ordinal(device)?;
        if name.is_null() || room < 1 {
            return refuse!(InvalidValue, "there is no room for the name");
        }
        let text = [&NAME.as_bytes()[..NAME.len().min(room as usize - 1)], &[0]].concat();
        // SAFETY: the caller gives `room` bytes, and the text with its zero is no longer.
        unsafe { name.copy_from(text.as_ptr(), text.len()) };
        Ok(())
    }

    fn cuDeviceGetUuid_v2[machine](id: Out<[u8; 16]>, device: c_int) {
        give(id, uuid(machine.ordinal(device)?))
    }

    fn cuDeviceGetAttribute[machine](value: Out<c_int>, number: u32, device: c_int) {
        machine.ordinal(device)?;
        match attribute(number as usize) {
            Some(known) => give(value, known as c_int),
            None => refuse!(NotSupported, "attribute {number} is not emulated"),
        }
    }

    fn cuDeviceTotalMem_v2[machine](bytes: Out<usize>, device: c_int) {
        machine.ordinal(device)?;
        give(bytes, SETTINGS.memory)
    }

    fn cuDevicePrimaryCtxRetain[machine](context: Out<usize>, device: c_int) {
        let device = machine.ordinal(device)?;
        give(context, FIRST_CONTEXT + device)?;
        if machine.devices[device].references == 0 {
            machine.devices[device].default_stream = machine.streams.add(Stream::new(device, true));
        }
        machine.devices[device].references += 1;
        Ok(())
    }

    fn cuDevicePrimaryCtxRelease_v2[machine](device: c_int) {
        let device = machine.ordinal(device)?;
        match machine.devices[device].references {
            0 => return refuse!(InvalidContext, "the context of device {device} is not retained"),
            1 => machine.destroy_context(device),
            _ => machine.devices[device].references -= 1,
        }
        Ok(())
    }

    fn cuCtxSetCurrent[machine](context: usize) {
        machine.initialised()?;
        match context.wrapping_sub(FIRST_CONTEXT) {
            _ if context == 0 => CURRENT.set(None),
            device if device < machine.devices.len() => CURRENT.set(Some(device)),
            _ => return refuse!(InvalidContext, "{context:#x} is no context"),
        }
        Ok(())
    }

    fn cuCtxGetCurrent[machine](context: Out<usize>) {
        machine.initialised()?;
        give(context, CURRENT.get().map_or(0, |device| FIRST_CONTEXT + device))
    }

    fn cuCtxGetDevice[machine](device: Out<c_int>) {
        give(device, machine.current()? as c_int)
    }

    fn cuCtxSynchronize[machine]() {
        let device = machine.current()?;
        machine.synchronize_device(device);
        machine.healthy(device)
    }
}
