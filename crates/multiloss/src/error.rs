//! Why gradients could not be combined.

/// Why the gradients of several losses could not be combined. No gradient has been changed.
#[derive(Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum AggregateError {
    /// A gradient holds NaN or an infinity.
    #[error("the gradient of loss {loss} is not finite in `{param}`")]
    #[non_exhaustive]
    NonFiniteGradient {
        /// The first such loss.
        loss: usize,
        /// The first such parameter of that loss.
        param: String,
    },
    /// The matrix given to [`Gramian::new`](crate::Gramian::new) holds NaN or an infinity.
    #[error("the Gramian is not finite in the row of loss {loss}")]
    #[non_exhaustive]
    NonFiniteGramian {
        /// The loss at fault.
        loss: usize,
    },
    /// An aggregator from outside this crate returned NaN or an infinity.
    #[error("the aggregator gave loss {loss} the weight {weight}")]
    #[non_exhaustive]
    NonFiniteWeight {
        /// The first such loss.
        loss: usize,
        /// Its weight.
        weight: f64,
    },
    /// A loss gave no gradient at all, so a trunk cannot be told from a head, and it matters.
    #[error(
        "a loss has no gradient, so it is unclear whether `{param}` is shared: declare the shared \
         part with `Jacobian::sharing`"
    )]
    #[non_exhaustive]
    UnclearSharing {
        /// The first such parameter.
        param: String,
    },
    /// The gradients are finite, but their weighted sum is beyond the range of their dtype.
    #[error("the combined gradient of `{param}` is too large for its dtype")]
    #[non_exhaustive]
    Overflow {
        /// The first such parameter.
        param: String,
    },
}

/// The same line as `Display`, because `unwrap` and a `main` that returns an error print this.
impl std::fmt::Debug for AggregateError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}
