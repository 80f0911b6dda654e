//! Philox4x32-10 (Salmon and others, 2011), with which a device expands a key into many draws.

use super::simd::vectorized;
use crate::{DType, Tensor};

const MULTIPLIERS: [u64; 2] = [0xd251_1f53, 0xcd9e_8d57];
const KEY_STEPS: [u32; 2] = [0x9e37_79b9, 0xbb67_ae85];
/// How many draws are made at a time, in vectors.
const BATCH: usize = 256;

#[inline(always)]
fn block(mut counter: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    for _ in 0..10 {
        let first = MULTIPLIERS[0] * u64::from(counter[0]);
        let second = MULTIPLIERS[1] * u64::from(counter[2]);
        counter = [
            (second >> 32) as u32 ^ counter[1] ^ key[0],
            second as u32,
            (first >> 32) as u32 ^ counter[3] ^ key[1],
            first as u32,
        ];
        key = [key[0].wrapping_add(KEY_STEPS[0]), key[1].wrapping_add(KEY_STEPS[1])];
    }
    counter
}

/// The draws of the blocks from number `first` on.
fn batch([a, b, c, d]: [u32; 4], first: u64, draws: &mut [f32]) {
    vectorized(
        #[inline(always)]
        || {
            for (at, draws) in draws.as_chunks_mut::<4>().0.iter_mut().enumerate() {
                let number = first + at as u64;
                let words = block([number as u32, (number >> 32) as u32, c, d], [a, b]);
                for word in 0..4 {
                    draws[word] = (words[word] >> 8).cast_signed() as f32 / (1 << 24) as f32;
                }
            }
        },
    );
}

/// Fills `out` with `of` the key's draws from number `first` on.
pub(super) fn fill<T>(key: [u32; 4], mut first: usize, mut out: &mut [T], of: impl Fn(f32) -> T) {
    let mut draws = [0.0; BATCH];
    while !out.is_empty() {
        let (skipped, count) = (first % 4, out.len().min(BATCH - first % 4));
        batch(key, first as u64 / 4, &mut draws[..(skipped + count).next_multiple_of(4)]);
        let part = out.split_off_mut(..count).expect("there are as many");
        part.iter_mut().zip(&draws[skipped..]).for_each(|(slot, &draw)| *slot = of(draw));
        first += count;
    }
}

#[track_caller]
pub(crate) fn uniform(key: [u32; 4], shape: &[usize]) -> Tensor {
    let mut out = Tensor::stale(DType::F32, shape);
    fill(key, 0, out.data_mut::<f32>(), |draw| draw);
    out
}

#[cfg(test)]
mod tests {
    /// The known answers that the authors publish with Random123.
    #[test]
    fn blocks_match_the_published_vectors() {
        assert_eq!(super::block([0; 4], [0; 2]), [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]);
        let ones = super::block([u32::MAX; 4], [u32::MAX; 2]);
        assert_eq!(ones, [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]);
    }
}
