//! What a program asked of the device, for the report at exit.

use std::collections::BTreeMap;
use std::fmt;

use crate::lanes::{Lanes, Mask, each_lane};

#[derive(Default)]
pub struct Counts {
    pub kernels: BTreeMap<String, KernelCounts>,
    pub products: usize,
    pub convolutions: usize,
    pub modules: usize,
    pub allocations: usize,
    pub waits: usize,
    pub bytes_to_device: usize,
    /// Those of them that need not wait for all earlier work on their device.
    pub bytes_overlapped: usize,
    pub bytes_to_host: usize,
    pub bytes_within_devices: usize,
}

#[derive(Default)]
pub struct KernelCounts {
    pub launches: usize,
    pub instructions: usize,
    pub global_requests: usize,
    pub sectors: usize,
    pub shared_requests: usize,
    pub bank_conflicts: usize,
}

impl KernelCounts {
    /// A request costs one transfer for each 32-byte sector that it touches.
    pub fn global_request(&mut self, addresses: &Lanes, mask: Mask) {
        self.global_requests += 1;
        self.sectors += distinct(each_lane(mask).map(|lane| addresses[lane] / 32)).len();
    }

    /// The 32 banks serve 128 bytes at once, so wide accesses go by half or quarter warps.
    pub fn shared_request(&mut self, addresses: &Lanes, mask: Mask, size: usize) {
        self.shared_requests += 1;
        let group = 128 / size.max(4);
        for first in (0..32).step_by(group) {
            let lanes = each_lane(mask & Mask::MAX >> (32 - group) << first);
            let mut banks = [0usize; 32];
            for word in distinct(lanes.map(|lane| addresses[lane] / 4)) {
                banks[word as usize % 32] += 1;
            }
            self.bank_conflicts += banks.into_iter().fold(1, usize::max) - 1;
        }
    }
}

fn distinct(values: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut values: Vec<u64> = values.collect();
    values.sort_unstable();
    values.dedup();
    values
}

impl fmt::Display for Counts {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let totals = [
            ("launches", self.kernels.values().map(|kernel| kernel.launches).sum()),
            ("products", self.products),
            ("convolutions", self.convolutions),
            ("modules", self.modules),
            ("allocations", self.allocations),
            ("waits", self.waits),
            ("bytes_to_device", self.bytes_to_device),
            ("bytes_overlapped", self.bytes_overlapped),
            ("bytes_to_host", self.bytes_to_host),
            ("bytes_within_devices", self.bytes_within_devices),
        ];
        let totals = totals.map(|(name, count)| format!("{name}={count}"));
        writeln!(out, "emulator: {}", totals.join(" "))?;
        let ratio = |count: usize, requests: usize| count as f64 / requests.max(1) as f64;
        for (name, kernel) in &self.kernels {
            writeln!(
                out,
                "emulator: kernel {name}: launches={} warp_instructions={} \
                 sectors_per_request={:.2} bank_conflicts_per_request={:.2}",
                kernel.launches,
                kernel.instructions,
                ratio(kernel.sectors, kernel.global_requests),
                ratio(kernel.bank_conflicts, kernel.shared_requests),
            )?;
        }
        Ok(())
    }
}
