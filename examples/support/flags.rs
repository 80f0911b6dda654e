//! Parsers for the values of flags.

use std::ops::RangeInclusive;

use gradwright::DType;

/// A whole number in `range`.
pub fn whole(range: RangeInclusive<usize>) -> impl Fn(&str) -> Result<usize, String> + Clone {
    move |text| {
        let valid = text.parse().ok().filter(|number| range.contains(number));
        valid.ok_or(format!("it must be a whole number from {} to {}", range.start(), range.end()))
    }
}

/// A finite number above 0.
pub fn positive(text: &str) -> Result<f64, &'static str> {
    not_negative(text).ok().filter(|&x| x > 0.0).ok_or("it must be a finite number above 0")
}

/// A finite number, 0 or more.
pub fn not_negative(text: &str) -> Result<f64, &'static str> {
    let valid = text.parse().ok().filter(|x| (0.0..f64::INFINITY).contains(x));
    valid.ok_or("it must be a finite number, 0 or more")
}

/// A number from 0 to 1.
pub fn probability(text: &str) -> Result<f64, &'static str> {
    not_negative(text).ok().filter(|&x| x <= 1.0).ok_or("it must be from 0 to 1")
}

/// `f32` or `bf16`.
pub fn precision(text: &str) -> Result<DType, &'static str> {
    match text {
        "f32" => Ok(DType::F32),
        "bf16" => Ok(DType::BF16),
        _ => Err("it must be `f32` or `bf16`"),
    }
}
