//! Uploads beside the kernels, and the readings of memory.

use gradwright::prelude::*;

use crate::harness::{CARD, card_alone};

/// Elements of a batch that is large enough for the stream of uploads, in a size of its own.
const BATCH: usize = 22_000;

fn caches() -> bool {
    std::env::var_os("GRADWRIGHT_CUDA_NO_CACHE").is_none()
}

fn batch(value: usize) -> Tensor {
    Tensor::from_vec(vec![value as f32; BATCH], [BATCH]).to(CARD)
}

/// The emulator refuses an upload to a block that earlier work might still use.
#[test]
fn batches_take_turns_in_a_few_blocks() {
    let _alone = card_alone();
    // Uploads in a step, and whether a tensor of their size is computed there too.
    for (uploads, has_like) in [(1, false), (2, false), (1, true), (7, true)] {
        let (mut total, mut held) = (Tensor::zeros([1]).to(CARD), Vec::new());
        for step in 0..12 {
            let batches: Vec<Tensor> = (0..uploads).map(|_| batch(step)).collect();
            for x in batches {
                total += if has_like { &x * 1.0 } else { x }.mean(..);
            }
            // One that is dropped unread, so that no work lies between two uploads.
            drop(batch(99));
            held.push(CARD.memory().unwrap().held);
        }
        assert_eq!(total.item::<f32>(), (66 * uploads) as f32);
        assert_eq!(held[6], held[11]);
    }
}

#[test]
fn a_batch_lands_in_another_block_than_the_last() {
    let _alone = card_alone();
    // No other test leaves a block of this size.
    let (x, before) = (Tensor::ones([750_000]), CARD.memory().unwrap().held);
    let sums: Vec<Tensor> = (0..6).map(|_| x.to(CARD).narrow(0, 0, 2).sum(..)).collect();
    let blocks = (CARD.memory().unwrap().held - before) / (4 * x.numel());
    assert_eq!(blocks, if caches() { 2 } else { 0 });
    assert_eq!(stack(&sums, 0).to_vec::<f32>(), [2.0; 6]);
}

#[test]
fn the_peak_is_the_most_that_was_in_use_at_once() {
    const BYTES: usize = 1 << 14;
    let _alone = card_alone();
    CARD.reset_peak_memory();
    let start = CARD.memory().unwrap();
    assert_eq!((start.peak_in_use, start.peak_held), (start.in_use, start.held));
    let x = with_device(CARD, || Tensor::ones([BYTES / 4]));
    for _ in 0..3 {
        drop([&x * 2.0, &x * 3.0]);
    }
    let now = CARD.memory().unwrap();
    assert_eq!([now.in_use, now.peak_in_use], [1, 3].map(|count| start.in_use + count * BYTES));
    assert!(now.peak_held >= now.peak_in_use);
    assert_eq!(now.held, if caches() { now.peak_held } else { now.in_use });
    CARD.reset_peak_memory();
    assert_eq!(CARD.memory().unwrap().peak_in_use, now.in_use);
    assert_eq!(
        [Device::Cpu, Device::Simulated(0), Device::Cuda(999)].map(Device::memory),
        [None; 3]
    );
}
