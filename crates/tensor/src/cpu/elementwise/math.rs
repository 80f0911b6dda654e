//! `f32` functions with no call, table or branch, so that a loop over them is vectorised.
//!
//! They use no fused multiply-add, and so give the same bits on every instruction set.

use std::f32::consts::{FRAC_2_SQRT_PI, LOG2_E};

/// Adding this rounds a float to an integer, which then lies in the low bits of the sum.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
/// `ln 2` in two parts. The first has few enough bits that its multiples are exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;

/// `(2ⁿ⁻¹, eʳ − 1)` where `x = n·ln 2 + r` and `|r| ≤ ln 2 / 2`, for `x` in `-87.5..=89`.
/// The power is 0 where it would be denormal.
#[inline(always)]
fn reduced_exp(x: f32) -> (f32, f32) {
    let rounded = x * LOG2_E + ROUNDER;
    let n = rounded - ROUNDER;
    let r = x - n * LN_2_HIGH - n * LN_2_LOW;
    let r2 = r * r;
    let tail =
        (0.5 + r * (1.0 / 6.0)) + r2 * ((1.0 / 24.0 + r * (1.0 / 120.0)) + r2 * (1.0 / 720.0));
    (f32::from_bits(rounded.to_bits().wrapping_add(126) << 23), r + r2 * tail)
}

/// `eˣ`, within 4e-7 of its value. Below -87 it is 0, and so never denormal.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    let (half_power, rest) = reduced_exp(x.clamp(-87.5, 89.0));
    half_power * (2.0 * (1.0 + rest))
}

/// The hyperbolic tangent, within 1e-6 of its value.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let size = if x.abs() > 10.0 { 10.0 } else { x.abs() };
    let (half_power, rest) = reduced_exp(2.0 * size);
    // Half of `e²ˣ − 1`, which keeps its precision near 0.
    let grown = half_power * rest + (half_power - 0.5);
    (grown / (grown + 1.0)).copysign(x)
}

/// `1 − erf(x)` for `x ≥ 0`, to an absolute 6e-7 (Abramowitz and Stegun, formula 7.1.26).
#[inline(always)]
pub(super) fn erfc(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.327_591_1 * x);
    let high = 1.421_413_8 + t * (-1.453_152_1 + t * 1.061_405_4);
    t * (0.254_829_6 + t * (-0.284_496_72 + t * high)) * exp(-x * x)
}

/// The error function, within 1e-6 of its value.
#[inline(always)]
pub fn erf(x: f32) -> f32 {
    let x2 = x * x;
    let high = -1.0 / 42.0 + x2 * (1.0 / 216.0 - x2 * (1.0 / 1320.0));
    let series = FRAC_2_SQRT_PI * x * (1.0 + x2 * (-1.0 / 3.0 + x2 * (0.1 + x2 * high)));
    let far = (1.0 - erfc(x.abs())).copysign(x);
    if x.abs() < 0.5 { series } else { far }
}
