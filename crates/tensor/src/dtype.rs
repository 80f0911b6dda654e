//! Element types.

use std::fmt;
use std::ops::Range;

/// The floats that become an `i64` by dropping their fraction.
pub(crate) const INTEGERS: Range<f64> = i64::MIN as f64..i64::MAX as f64;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// 32-bit floats, the default.
    F32,
    /// 64-bit floats.
    F64,
    /// 64-bit integers, for indices and labels.
    I64,
    /// Booleans, for masks.
    Bool,
    /// 16-bit floats with the range of `f32` and 8 bits of precision. They are only stored: each op
    /// computes in `f32`. See [`with_precision`](crate::with_precision).
    BF16,
    /// IEEE 16-bit floats, for files and frozen weights. They too are only stored.
    F16,
}

impl DType {
    /// Whether tensors of this type can have a gradient.
    pub fn is_float(self) -> bool {
        !matches!(self, Self::I64 | Self::Bool)
    }

    /// Whether this is one of the two 16-bit floats.
    #[inline]
    pub fn is_half(self) -> bool {
        matches!(self, Self::BF16 | Self::F16)
    }

    /// The type in which ops compute on this one, and in which its gradients are summed.
    #[inline]
    #[must_use]
    pub fn computed(self) -> Self {
        if self.is_half() { Self::F32 } else { self }
    }

    /// A number as a half holds it. A finite one stays finite, so that a filler such as `f32::MIN`
    /// does its work.
    pub(crate) fn rounded(self, number: f64) -> f64 {
        fn within<T: Raw>(largest: T, number: f64) -> f64 {
            let most = if number.is_finite() { largest.to_f64() } else { f64::INFINITY };
            T::from_f64(number.clamp(-most, most)).to_f64()
        }
        match self {
            Self::BF16 => within(half::bf16::MAX, number),
            Self::F16 => within(half::f16::MAX, number),
            _ => number,
        }
    }

    /// Whether a number can stand for an element. Floats may round it; other types may not, and
    /// from 2⁵³ on an `f64` may itself be a rounded integer.
    pub(crate) fn holds(self, number: f64) -> bool {
        match self {
            Self::F32 | Self::F64 | Self::BF16 | Self::F16 => true,
            Self::I64 => number.fract() == 0.0 && number.abs() < (1u64 << 53) as f64,
            Self::Bool => number == 0.0 || number == 1.0,
        }
    }

    /// Refuses a NaN, an infinity or too large a number as an integer.
    #[inline]
    #[track_caller]
    pub(crate) fn expect_in_range(self, op: &str, number: f64) {
        assert!(
            self != Self::I64 || INTEGERS.contains(&number),
            "{}",
            Self::beyond_integers(op, number)
        );
    }

    pub(crate) fn beyond_integers(op: &str, number: f64) -> String {
        format!(
            "{op}: {number:?} does not fit i64; replace such values first, as by \
             `x.masked_fill(&x.ne(&x), 0).clamp(low, high)`"
        )
    }

    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F64 | Self::I64 => 8,
            Self::Bool => 1,
            Self::BF16 | Self::F16 => 2,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::I64 => "i64",
            Self::Bool => "bool",
            Self::BF16 => "bf16",
            Self::F16 => "f16",
        })
    }
}

/// A Rust type that tensors can hold: `f32`, `f64`, `i64` or `bool`.
///
/// `u8`, `i32`, `u32` and `usize` are held as `i64`. A value that does not fit panics.
pub trait Element: Copy + Send + Sync + 'static + sealed::Stored {
    /// The matching [`DType`].
    const DTYPE: DType;
}

pub(crate) mod sealed {
    /// How an element lies in storage, where every bit pattern must be valid.
    pub trait Stored {
        type Raw: super::Raw;
        fn to_raw(self) -> Self::Raw;
        /// Whether `from_raw` keeps the value.
        fn holds(_raw: Self::Raw) -> bool {
            true
        }
        fn from_raw(raw: Self::Raw) -> Self;
    }
}

/// An element as kernels see it. Booleans are `u8`, 0 or 1.
pub trait Raw: bytemuck::Pod + PartialOrd + Send + Sync + fmt::Debug {
    const DTYPE: DType;
    fn to_f64(self) -> f64;
    /// On a named half type, call it as `Raw::from_f64`. The inherent method drops low bits before it rounds.
    fn from_f64(value: f64) -> Self;
}

macro_rules! number {
    ($($t:ty: $dtype:ident),*) => {$(
        impl Element for $t {
            const DTYPE: DType = DType::$dtype;
        }
        impl sealed::Stored for $t {
            type Raw = $t;
            fn to_raw(self) -> $t { self }
            fn from_raw(raw: $t) -> $t { raw }
        }
        impl Raw for $t {
            const DTYPE: DType = DType::$dtype;
            #[inline(always)]
            fn to_f64(self) -> f64 { self as f64 }
            #[inline(always)]
            fn from_f64(value: f64) -> $t { value as $t }
        }
    )*};
}
number!(f32: F32, f64: F64, i64: I64);

macro_rules! other_integer {
    ($($t:ty),*) => {$(
        impl Element for $t {
            const DTYPE: DType = DType::I64;
        }
        impl sealed::Stored for $t {
            type Raw = i64;
            #[track_caller]
            fn to_raw(self) -> i64 {
                let fits = self as i128 <= i64::MAX.into();
                assert!(fits, "from_vec: {self} does not fit i64");
                self as i64
            }
            fn holds(raw: i64) -> bool { Self::try_from(raw).is_ok() }
            fn from_raw(raw: i64) -> $t { raw as $t }
        }
    )*};
}
other_integer!(u8, i32, u32, usize);

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl sealed::Stored for bool {
    type Raw = u8;
    fn to_raw(self) -> u8 {
        self.into()
    }
    fn from_raw(raw: u8) -> bool {
        raw != 0
    }
}

impl Raw for u8 {
    const DTYPE: DType = DType::Bool;
    #[inline(always)]
    fn to_f64(self) -> f64 {
        self.into()
    }
    #[inline(always)]
    fn from_f64(value: f64) -> u8 {
        (value != 0.0).into()
    }
}

macro_rules! half_float {
    ($($t:ty: $dtype:ident),*) => {$(
        impl Raw for $t {
            const DTYPE: DType = DType::$dtype;
            #[inline(always)]
            fn to_f64(self) -> f64 { self.to_f32().into() }
            #[inline(always)]
            fn from_f64(value: f64) -> $t { Self::from_f32(value as f32) }
        }
    )*};
}
half_float!(half::bf16: BF16, half::f16: F16);

/// Runs `$body` with `$t` naming the raw element type of any dtype, for code that only moves elements.
macro_rules! with_stored {
    ($dtype:expr, $t:ident => $body:expr) => {
        match $dtype {
            $crate::DType::BF16 => {
                type $t = half::bf16;
                $body
            }
            $crate::DType::F16 => {
                type $t = half::f16;
                $body
            }
            other => $crate::dtype::with_raw!(other, $t => $body),
        }
    };
}

/// The same for any dtype but the halves, which a kernel gets widened.
macro_rules! with_raw {
    ($dtype:expr, $t:ident => $body:expr) => {
        match $dtype {
            $crate::DType::F32 => {
                type $t = f32;
                $body
            }
            $crate::DType::F64 => {
                type $t = f64;
                $body
            }
            $crate::DType::I64 => {
                type $t = i64;
                $body
            }
            $crate::DType::Bool => {
                type $t = u8;
                $body
            }
            half => unreachable!("a kernel was given {half}"),
        }
    };
}

/// Runs `$body` with `$t` naming the element type of a dtype already checked to be a float.
macro_rules! with_float {
    ($dtype:expr, $t:ident => $body:expr) => {
        match $dtype {
            $crate::DType::F32 => {
                type $t = f32;
                $body
            }
            $crate::DType::F64 => {
                type $t = f64;
                $body
            }
            other => unreachable!("a float kernel was given {other}"),
        }
    };
}
pub(crate) use {with_float, with_raw, with_stored};
