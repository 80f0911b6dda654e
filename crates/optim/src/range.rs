//! Checks on hyper-parameters. Each returns the value that it accepts, and none accepts NaN.

#[track_caller]
pub(crate) fn non_negative(what: &str, value: f64) -> f64 {
    assert!(value >= 0.0 && value.is_finite(), "{what} must be finite and 0 or more, not {value}");
    value
}

/// A limit may be infinite, which turns it off.
#[track_caller]
pub(crate) fn limit(what: &str, value: f64) -> f64 {
    assert!(value >= 0.0, "{what} must be 0 or more, not {value}");
    value
}

#[track_caller]
pub(crate) fn fraction(what: &str, value: f64) -> f64 {
    assert!((0.0..=1.0).contains(&value), "{what} must be from 0 to 1, not {value}");
    value
}

#[track_caller]
pub(crate) fn betas(beta1: f64, beta2: f64) -> [f64; 2] {
    let valid = (0.0..1.0).contains(&beta1) && (0.0..1.0).contains(&beta2);
    assert!(valid, "betas must be 0 or more and below 1, not {beta1} and {beta2}");
    [beta1, beta2]
}

#[track_caller]
pub(crate) fn count(what: &str, value: usize) -> usize {
    assert!(value > 0, "{what} must be at least 1");
    value
}
