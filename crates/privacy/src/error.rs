//! Why private training could not be set up.

/// Why private training could not be set up.
#[derive(Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum PrivacyError {
    /// A setting is out of range.
    #[error("{setting} must be {allowed}, not {value}")]
    #[non_exhaustive]
    Setting {
        /// What was set.
        setting: &'static str,
        /// The values that it may have.
        allowed: &'static str,
        /// The value given.
        value: f64,
    },
    /// No amount of noise reaches the target epsilon.
    #[error("no noise reaches epsilon {target}: the least that can be shown is {least:.4}")]
    #[non_exhaustive]
    OutOfReach {
        /// The epsilon asked for.
        target: f64,
        /// The epsilon that unlimited noise would give.
        least: f64,
    },
    /// A tensor is not one that [`Accountant::state`](crate::Accountant::state) returned.
    #[error("not an accountant's state: {0}")]
    State(String),
    /// The operating system gave no random seed.
    #[error("the operating system gave no random seed: {0}")]
    Entropy(String),
}

/// The same line as `Display`, because `unwrap` and a `main` that returns an error print this.
impl std::fmt::Debug for PrivacyError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

pub(crate) fn require(
    holds: bool,
    setting: &'static str,
    allowed: &'static str,
    value: f64,
) -> Result<(), PrivacyError> {
    if holds { Ok(()) } else { Err(PrivacyError::Setting { setting, allowed, value }) }
}

pub(crate) fn require_noise(noise_multiplier: f64) -> Result<(), PrivacyError> {
    let holds = noise_multiplier >= 0.0 && noise_multiplier.is_finite();
    require(holds, "the noise multiplier", "finite and 0 or more", noise_multiplier)
}
