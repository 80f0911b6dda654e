//! The most fused multiply-adds that one core can do.

use std::hint::black_box;
use std::time::Instant;

use pulp::{Arch, Simd, WithSimd};

/// Enough independent sums to hide the latency, and few enough for 16 registers.
const CHAINS: usize = 12;
const ROUNDS: usize = 5_000_000;

struct Spin;

impl WithSimd for Spin {
    /// The number of `f32` operations done.
    type Output = usize;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> usize {
        let (factor, term) = black_box((simd.splat_f32s(0.5), simd.splat_f32s(1.0)));
        let mut sums = black_box([term; CHAINS]);
        for _ in 0..ROUNDS {
            for sum in &mut sums {
                *sum = simd.mul_add_f32s(*sum, factor, term);
            }
        }
        black_box(sums);
        2 * CHAINS * ROUNDS * size_of::<S::f32s>() / size_of::<f32>()
    }
}

/// The best of several tries, in GFLOP/s.
pub fn gflops() -> f64 {
    let tries = (0..10).map(|_| {
        let start = Instant::now();
        Arch::new().dispatch(Spin) as f64 / start.elapsed().as_secs_f64() / 1e9
    });
    tries.fold(0.0, f64::max)
}
