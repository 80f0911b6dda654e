//! Allocation and copies.

use std::ops::Range;

use super::stream::Reach;
use super::{Machine, Out, export, give};
use crate::error::{Code, Error, Result, refuse};
use crate::memory::Access;
use crate::settings::SETTINGS;

/// What an allocation takes from its device.
fn footprint(size: usize) -> usize {
    size.checked_next_multiple_of(512).unwrap_or(usize::MAX)
}

fn host_range(start: *const u8, size: usize) -> Result<Range<usize>> {
    match (start as usize).checked_add(size) {
        Some(end) if !start.is_null() || size == 0 => Ok(start as usize..end),
        _ => refuse!(InvalidValue, "the host pointer is invalid"),
    }
}

impl Machine {
    /// A driver checks the range of a copy at once, and goes on working if it is wrong.
    fn check_range(&self, address: u64, size: usize, access: Access) -> Result {
        self.current()?;
        let checked =
            if size == 0 { Ok(()) } else { self.global.device_of(address, size, access).map(drop) };
        checked.map_err(|error| Error { code: Code::InvalidValue, ..error })
    }

    fn fill(&mut self, to: u64, byte: u8, size: usize, stream: usize) -> Result {
        self.check_range(to, size, Access::Write)?;
        self.queue(stream, Reach::OwnDevice, "a memset", |machine, _, _| {
            machine.global.fill(to, size, byte)
        })
    }
}

export! {
    fn cuMemGetInfo_v2[machine](free: Out<usize>, total: Out<usize>) {
        give(free, SETTINGS.memory - machine.devices[machine.current()?].bytes_in_use)?;
        give(total, SETTINGS.memory)
    }

    fn cuMemAlloc_v2[machine](address: Out<u64>, size: usize) {
        let device = machine.current()?;
        let free = SETTINGS.memory - machine.devices[device].bytes_in_use;
        if size == 0 {
            return refuse!(InvalidValue, "cannot allocate 0 bytes");
        }
        if footprint(size) > free {
            return refuse!(OutOfMemory, "{size} bytes were asked for, and {free} are free");
        }
        machine.counts.allocations += 1;
        machine.devices[device].bytes_in_use += footprint(size);
        give(address, machine.global.allocate(device, size))
    }

    /// Waits for the device, as a real driver does.
    fn cuMemFree_v2[machine](address: u64) {
        machine.current()?;
        if address != 0 {
            let (device, size) = machine.global.free(address)?;
            machine.devices[device].bytes_in_use -= footprint(size);
            machine.synchronize_device(device);
        }
        Ok(())
    }

    fn cuMemHostAlloc[machine](address: Out<usize>, size: usize, flags: u32) {
        machine.current()?;
        if flags > 7 {
            return refuse!(InvalidValue, "unknown flags {flags:#x}");
        }
        give(address, machine.pinned.allocate(size)?)
    }

    fn cuMemFreeHost[machine](address: usize) {
        let device = machine.current()?;
        machine.synchronize_device(device);
        machine.pinned.free(address)
    }

    /// Pageable memory is staged before the call returns.
    fn cuMemcpyHtoDAsync_v2[machine](to: u64, from: *const u8, size: usize, stream: usize) {
        machine.check_range(to, size, Access::Write)?;
        let host = host_range(from, size)?;
        let is_pinned = machine.pinned.holds(&host)?;
        machine.counts.bytes_to_device += size;
        machine.counts.bytes_overlapped += if machine.runs_beside_others(stream)? { size } else { 0 };
        machine.queue(stream, Reach::AnyDevice, "a copy to the device", |machine, stamp, finished| match size {
            0 => Ok(()),
            _ if is_pinned => machine.global.write(to, &machine.pinned.upload(host, stamp, finished)?),
            // SAFETY: the caller gives `size` readable bytes.
            _ => machine.global.write(to, unsafe { std::slice::from_raw_parts(from, size) }),
        })
    }

    /// A copy to pageable memory waits for the stream.
    fn cuMemcpyDtoHAsync_v2[machine](to: *mut u8, from: u64, size: usize, stream: usize) {
        machine.check_range(from, size, Access::Read)?;
        let host = host_range(to, size)?;
        let is_pinned = machine.pinned.holds(&host)?;
        machine.counts.bytes_to_host += size;
        machine.queue(stream, Reach::AnyDevice, "a copy to the host", |machine, stamp, finished| {
            let mut data = vec![0; size];
            machine.global.read(from, &mut data)?;
            if is_pinned {
                return machine.pinned.download(host, data, stamp, finished);
            }
            // SAFETY: the caller gives `size` writable bytes.
            unsafe { to.copy_from(data.as_ptr(), size) };
            Ok(())
        })?;
        if is_pinned || size == 0 { Ok(()) } else { machine.synchronize_stream(stream) }
    }

    fn cuMemcpyDtoDAsync_v2[machine](to: u64, from: u64, size: usize, stream: usize) {
        machine.check_range(to, size, Access::Write)?;
        machine.check_range(from, size, Access::Read)?;
        machine.counts.bytes_within_devices += size;
        machine.queue(stream, Reach::AnyDevice, "a copy on the device", |machine, _, _| {
            if to != from && to.abs_diff(from) < size as u64 {
                return refuse!(LaunchFailed, "its source and destination overlap");
            }
            let mut data = vec![0; size];
            machine.global.read(from, &mut data)?;
            machine.global.write(to, &data)
        })
    }

    fn cuMemsetD8Async[machine](to: u64, byte: u8, size: usize, stream: usize) {
        machine.fill(to, byte, size, stream)
    }

    fn cuMemsetD8_v2[machine](to: u64, byte: u8, size: usize) {
        machine.fill(to, byte, size, 0)
    }
}
