//! The micro-kernels compiled for each instruction set, and the choice among them.

use super::micro::{self, Strip, Transfer};
use super::vector::{Portable, Vector};
use crate::cpu::real::Real;

/// The micro-kernels of one instruction set that this processor has.
pub(crate) struct Kernels<T: 'static> {
    pub(super) lanes: usize,
    /// Entry `i` is for strips `i + 1` vectors wide.
    pub(super) strips: &'static [unsafe fn(&Strip<'_, T>)],
    pub(super) copy: unsafe fn(&Transfer<T>),
    pub(super) gather: unsafe fn(&Transfer<T>),
    pub(super) transpose: unsafe fn(&Transfer<T>),
}

macro_rules! kernels {
    ($vector:ty, [$($wide:literal)*] $(, $features:literal)?) => {{
        type T = <$vector as Vector>::Element;
        $(#[target_feature(enable = $features)])?
        unsafe fn strip<const WIDE: usize>(strip: &Strip<'_, T>) {
            // SAFETY: the caller's promises are the same.
            unsafe { micro::strip::<$vector, WIDE>(strip) }
        }
        $(#[target_feature(enable = $features)])?
        unsafe fn copy(job: &Transfer<T>) {
            // SAFETY: the caller's promises are the same.
            unsafe { micro::copy::<$vector>(job) }
        }
        $(#[target_feature(enable = $features)])?
        unsafe fn gather(job: &Transfer<T>) {
            // SAFETY: the caller's promises are the same.
            unsafe { micro::gather::<$vector>(job) }
        }
        $(#[target_feature(enable = $features)])?
        unsafe fn transpose(job: &Transfer<T>) {
            // SAFETY: the caller's promises are the same.
            unsafe { micro::transpose::<$vector>(job) }
        }
        &const {
            Kernels { lanes: <$vector>::LANES, strips: &[$(strip::<$wide>),*], copy, gather, transpose }
        }
    }};
}

/// A float type that has matrix kernels.
pub(crate) trait Factor: Real {
    /// The kernels for AVX-512, AVX2 and any processor, as far as this one can run them.
    fn instruction_sets() -> [Option<&'static Kernels<Self>>; 3];

    fn fastest_kernels() -> &'static Kernels<Self> {
        Self::instruction_sets().into_iter().flatten().next().expect("the portable ones always run")
    }
}

macro_rules! factor {
    ($t:ty, $avx512:ident, $avx2:ident, $portable:ty) => {
        impl Factor for $t {
            // A tile is 6 rows high, so 32 registers allow 4 vectors across, and 16 allow 2.
            #[cfg(target_arch = "x86_64")]
            #[inline]
            fn instruction_sets() -> [Option<&'static Kernels<Self>>; 3] {
                use std::arch::x86_64::{$avx2, $avx512};
                let has_avx512 = is_x86_feature_detected!("avx512f");
                let has_avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
                [
                    has_avx512.then_some(kernels!($avx512, [1 2 3 4], "avx512f")),
                    has_avx2.then_some(kernels!($avx2, [1 2], "avx2,fma")),
                    Some(kernels!($portable, [1 2])),
                ]
            }

            #[cfg(not(target_arch = "x86_64"))]
            fn instruction_sets() -> [Option<&'static Kernels<Self>>; 3] {
                [None, None, Some(kernels!($portable, [1 2 3 4]))]
            }
        }
    };
}
factor!(f32, __m512, __m256, Portable<f32, 4>);
factor!(f64, __m512d, __m256d, Portable<f64, 2>);

/// The kernels whose factors are pairs of bf16, if this processor has the instruction.
pub(super) fn pair_kernels() -> Option<&'static Kernels<f32>> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bf16") {
        return Some(kernels!(super::x86::Pairs, [1 2 3 4], "avx512f,avx512bf16"));
    }
    None
}
