//! Runs a launch: block after block, and in each block warp after warp, from one barrier to the next.

mod access;
mod collective;
mod matrix;
mod warp;

use warp::Warp;

use crate::counts::KernelCounts;
use crate::decode::{Kernel, Op, Special, Tally, quote};
use crate::error::{Result, refuse};
use crate::lanes::{Lanes, Mask, ballot};
use crate::memory::{Global, Shared};
use crate::settings::{HUGE_GRID, MAX_BLOCK, MAX_GRID, MAX_THREADS, SETTINGS};

pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: usize,
    /// Packed as [`Kernel::parameters`] says.
    pub parameters: Vec<u8>,
}

/// All that the warps of a block have in common.
struct Block<'a> {
    kernel: &'a Kernel,
    parameters: Vec<u8>,
    global: &'a mut Global,
    shared: Shared,
    counts: &'a mut KernelCounts,
}

impl Launch {
    /// The checks that a driver makes before it queues a kernel.
    pub fn check(&self, kernel: &Kernel, max_dynamic_shared: usize) -> Result {
        for (what, sizes, limits) in
            [("grid", self.grid, MAX_GRID), ("block", self.block, MAX_BLOCK)]
        {
            if sizes.contains(&0) {
                return refuse!(InvalidValue, "the {what} {sizes:?} is empty");
            }
            if sizes.iter().zip(limits).any(|(&size, limit)| size > limit) {
                return refuse!(
                    InvalidValue,
                    "the {what} {sizes:?} is too large: the limit is {limits:?}"
                );
            }
        }
        let (threads, limit) =
            (self.threads(), kernel.max_threads.unwrap_or(u32::MAX).min(MAX_THREADS));
        if threads > limit as usize {
            return refuse!(
                InvalidValue,
                "a block of {threads} threads is too large: the limit is {limit}"
            );
        }
        if self.dynamic_shared > max_dynamic_shared {
            let bytes = self.dynamic_shared;
            return refuse!(
                InvalidValue,
                "too much dynamic shared memory: {bytes} bytes of {max_dynamic_shared}"
            );
        }
        Ok(())
    }

    fn threads(&self) -> usize {
        self.block.iter().map(|&size| size as usize).product()
    }

    pub fn run(&self, kernel: &Kernel, global: &mut Global, counts: &mut KernelCounts) -> Result {
        let mut variables = kernel.shared.clone();
        if let Some((name, align)) = &kernel.dynamic_shared {
            variables.add(name, self.dynamic_shared, *align);
        }
        global.find_races(!kernel.has_fence);
        counts.launches += 1;
        let (parameters, shared) = (self.parameters.clone(), Shared::new(variables));
        let mut block = Block { kernel, parameters, global, shared, counts };
        let thread_ids: Vec<[Lanes; 3]> = (0..self.threads().div_ceil(32))
            .map(|warp| {
                let id = |lane: usize| coordinates((warp * 32 + lane) as u64, self.block);
                [0, 1, 2].map(|axis| Lanes::from_fn(|lane| id(lane)[axis]))
            })
            .collect();
        let mut spare = Vec::new();
        let count: u64 = self.grid.iter().map(|&size| u64::from(size)).product();
        let is_cut = SETTINGS.last_blocks > 0 && count >= HUGE_GRID;
        let first = if is_cut { count.saturating_sub(SETTINGS.last_blocks as u64) } else { 0 };
        for number in first..count {
            let id = coordinates(number, self.grid);
            self.run_block(&mut block, id, &thread_ids, &mut spare)
                .map_err(|error| error.within(format_args!("block {id:?}")))?;
        }
        Ok(())
    }

    /// A warp that ends hands its registers on through `spare`, so a kernel with no barrier needs one set.
    fn run_block(
        &self,
        block: &mut Block,
        id: [u64; 3],
        thread_ids: &[[Lanes; 3]],
        spare: &mut Vec<Warp>,
    ) -> Result {
        block.global.next_block();
        block.shared.next_block();
        let mut at_barrier = Vec::new();
        let run = |mut warp: Warp,
                   block: &mut Block,
                   at_barrier: &mut Vec<Warp>,
                   spare: &mut Vec<Warp>| {
            block.global.next_warp();
            warp.run(block)?;
            if warp.barrier().is_some() {
                at_barrier.push(warp)
            } else {
                spare.push(warp)
            }
            Ok(())
        };
        for (index, thread_id) in thread_ids.iter().enumerate() {
            let mut warp = spare.pop().unwrap_or_else(|| Warp::new(block.kernel));
            warp.start(index, Mask::MAX >> (32 - (self.threads() - index * 32).min(32)));
            for &(register, special) in &block.kernel.specials {
                warp.registers[register] = match special {
                    Special::Thread(axis) => thread_id[axis],
                    Special::BlockSize(axis) => Lanes::splat(self.block[axis].into()),
                    Special::Block(axis) => Lanes::splat(id[axis]),
                    Special::GridSize(axis) => Lanes::splat(self.grid[axis].into()),
                    Special::Lane => Lanes::from_fn(|lane| lane as u64),
                };
            }
            run(warp, block, &mut at_barrier, spare)?;
        }
        while !at_barrier.is_empty() {
            pass_barrier(block, &mut at_barrier)?;
            for warp in std::mem::take(&mut at_barrier) {
                run(warp, block, &mut at_barrier, spare)?;
            }
        }
        Ok(())
    }
}

fn coordinates(number: u64, sizes: [u32; 3]) -> [u64; 3] {
    let [x, y, _] = sizes.map(u64::from);
    [number % x, number / x % y, number / x / y]
}

/// Threads that have left the kernel count as arrived, as on a card.
fn pass_barrier(block: &mut Block, warps: &mut [Warp]) -> Result {
    let at = warps[0].barrier().expect("only warps at a barrier are here");
    if warps.iter().any(|warp| warp.barrier() != Some(at)) {
        return refuse!(
            LaunchFailed,
            "{}: warps wait at different barriers",
            quote(&block.kernel.texts[at])
        );
    }
    if let Op::Barrier(Some(Tally { kind, into, predicate })) = block.kernel.code[at].op {
        let count = |lanes: fn(&Warp, Mask) -> Mask| {
            warps
                .iter()
                .map(|warp| lanes(warp, ballot(&warp.registers[predicate])).count_ones())
                .sum()
        };
        let (ayes, voters) = (count(|warp, ayes| warp.live & ayes), count(|warp, _| warp.live));
        for warp in warps.iter_mut() {
            warp.registers[into] = Lanes::splat(collective::outcome(kind, ayes, voters, 0));
        }
    }
    block.global.pass_barrier();
    block.shared.pass_barrier();
    warps.iter_mut().for_each(Warp::leave_barrier);
    Ok(())
}
