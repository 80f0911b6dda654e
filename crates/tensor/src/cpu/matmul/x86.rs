//! The vectors of AVX2 and AVX-512.

use std::arch::x86_64::*;

use super::vector::{MAX_LANES, Vector};

/// Implements [`Vector`]. Each of the `stages` of a transposition maps vectors `i` and
/// `i + distance` to a new pair; `order` then says which vector holds each column.
macro_rules! vector {
    (
        $vector:ty, [$element:ty; $lanes:literal],
        $splat:ident, $load:ident, $store:ident, $mul_add:ident,
        load_first: |$from:ident, $load_count:ident| $load_first:expr,
        store_first: |$value:ident, $to:ident, $store_count:ident| $store_first:expr,
        stages: |$a:ident, $b:ident| [$($distance:literal => $pair:expr),*],
        order: $order:expr
    ) => {
        impl Vector for $vector {
            type Element = $element;
            const LANES: usize = $lanes;

            #[inline(always)]
            unsafe fn splat(value: $element) -> Self {
                // SAFETY: the caller vouches for the instruction set.
                unsafe { $splat(value) }
            }

            #[inline(always)]
            unsafe fn load(from: *const $element) -> Self {
                // SAFETY: the caller vouches for the instruction set and the pointer.
                unsafe { $load(from) }
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut $element) {
                // SAFETY: the caller vouches for the instruction set and the pointer.
                unsafe { $store(to, self) }
            }

            #[inline(always)]
            unsafe fn load_first($from: *const $element, $load_count: usize) -> Self {
                // SAFETY: as for `load`; lanes outside the mask are not read.
                unsafe { $load_first }
            }

            #[inline(always)]
            unsafe fn store_first(self, $to: *mut $element, $store_count: usize) {
                let $value = self;
                // SAFETY: as for `store`; lanes outside the mask are not written.
                unsafe { $store_first }
            }

            #[inline(always)]
            unsafe fn mul_add(self, factor: Self, term: Self) -> Self {
                // SAFETY: the caller vouches for the instruction set.
                unsafe { $mul_add(self, factor, term) }
            }

            #[inline(always)]
            unsafe fn transpose(square: &mut [Self; MAX_LANES]) {
                $(for pair in 0..$lanes / 2 {
                    let i = pair + pair / $distance * $distance;
                    let ($a, $b) = (square[i], square[i + $distance]);
                    // SAFETY: the caller vouches for the instruction set.
                    (square[i], square[i + $distance]) = unsafe { $pair };
                })*
                let shuffled = *square;
                for column in 0..$lanes {
                    square[column] = shuffled[$order(column)];
                }
            }
        }
    };
}

/// The two in-lane stages of an `f32` transposition leave columns 1 and 2 of every four swapped.
#[inline(always)]
fn middle_swapped(column: usize) -> usize {
    column & !3 | [0, 2, 1, 3][column & 3]
}

/// An AVX2 mask of the first `count` 32-bit lanes.
#[inline]
#[target_feature(enable = "avx2")]
fn first_lanes(count: usize) -> __m256i {
    _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
}

vector!(
    __m512, [f32; 16], _mm512_set1_ps, _mm512_loadu_ps, _mm512_storeu_ps, _mm512_fmadd_ps,
    load_first: |from, count| _mm512_maskz_loadu_ps(((1u32 << count) - 1) as u16, from),
    store_first: |value, to, count| _mm512_mask_storeu_ps(to, ((1u32 << count) - 1) as u16, value),
    stages: |a, b| [
        1 => (_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b)),
        2 => (_mm512_shuffle_ps::<0x44>(a, b), _mm512_shuffle_ps::<0xee>(a, b)),
        4 => (_mm512_shuffle_f32x4::<0x88>(a, b), _mm512_shuffle_f32x4::<0xdd>(a, b)),
        8 => (_mm512_shuffle_f32x4::<0x88>(a, b), _mm512_shuffle_f32x4::<0xdd>(a, b))
    ],
    order: middle_swapped
);

vector!(
    __m512d, [f64; 8], _mm512_set1_pd, _mm512_loadu_pd, _mm512_storeu_pd, _mm512_fmadd_pd,
    load_first: |from, count| _mm512_maskz_loadu_pd(((1u32 << count) - 1) as u8, from),
    store_first: |value, to, count| _mm512_mask_storeu_pd(to, ((1u32 << count) - 1) as u8, value),
    stages: |a, b| [
        1 => (_mm512_unpacklo_pd(a, b), _mm512_unpackhi_pd(a, b)),
        2 => (_mm512_shuffle_f64x2::<0x88>(a, b), _mm512_shuffle_f64x2::<0xdd>(a, b)),
        4 => (_mm512_shuffle_f64x2::<0x88>(a, b), _mm512_shuffle_f64x2::<0xdd>(a, b))
    ],
    order: std::convert::identity
);

vector!(
    __m256, [f32; 8], _mm256_set1_ps, _mm256_loadu_ps, _mm256_storeu_ps, _mm256_fmadd_ps,
    load_first: |from, count| _mm256_maskload_ps(from, first_lanes(count)),
    store_first: |value, to, count| _mm256_maskstore_ps(to, first_lanes(count), value),
    stages: |a, b| [
        1 => (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b)),
        2 => (_mm256_shuffle_ps::<0x44>(a, b), _mm256_shuffle_ps::<0xee>(a, b)),
        4 => (_mm256_permute2f128_ps::<0x20>(a, b), _mm256_permute2f128_ps::<0x31>(a, b))
    ],
    order: middle_swapped
);

vector!(
    __m256d, [f64; 4], _mm256_set1_pd, _mm256_loadu_pd, _mm256_storeu_pd, _mm256_fmadd_pd,
    load_first: |from, count| _mm256_maskload_pd(from, first_lanes(2 * count)),
    store_first: |value, to, count| _mm256_maskstore_pd(to, first_lanes(2 * count), value),
    stages: |a, b| [
        1 => (_mm256_unpacklo_pd(a, b), _mm256_unpackhi_pd(a, b)),
        2 => (_mm256_permute2f128_pd::<0x20>(a, b), _mm256_permute2f128_pd::<0x31>(a, b))
    ],
    order: std::convert::identity
);

/// A vector of `f32`, but as a factor each lane holds two bf16.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Pairs(__m512);

/// Passes methods on to the vector inside.
macro_rules! inner {
    ($($name:ident($($parameter:tt)*) $(-> $output:ty)? = $call:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $name($($parameter)*) $(-> $output)? {
            // SAFETY: the caller's promises are the same.
            unsafe { $call }
        }
    )*};
}

impl Vector for Pairs {
    type Element = f32;
    const LANES: usize = 16;

    inner! {
        splat(value: f32) -> Self = Self(Vector::splat(value));
        load(from: *const f32) -> Self = Self(Vector::load(from));
        store(self, to: *mut f32) = self.0.store(to);
        load_first(from: *const f32, count: usize) -> Self = Self(Vector::load_first(from, count));
        store_first(self, to: *mut f32, count: usize) = self.0.store_first(to, count);
        mul_add(self, factor: Self, term: Self) -> Self = Self(self.0.mul_add(factor.0, term.0));
    }

    #[inline(always)]
    unsafe fn add_terms(self, factor: Self, sum: Self) -> Self {
        // SAFETY: the caller vouches for the instruction set, and any bits are bf16.
        unsafe {
            let [a, b] = std::mem::transmute::<[Self; 2], [__m512bh; 2]>([self, factor]);
            Self(_mm512_dpbf16_ps(sum.0, a, b))
        }
    }

    #[inline(always)]
    unsafe fn transpose(square: &mut [Self; MAX_LANES]) {
        // SAFETY: the caller vouches for the instruction set, and `Pairs` is transparent.
        unsafe { __m512::transpose(&mut *std::ptr::from_mut(square).cast()) }
    }
}
