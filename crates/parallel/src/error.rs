//! Why a world ended.

use std::time::Duration;

/// A failure of a launch or of a collective. After any but [`NotSaved`](Self::NotSaved), every
/// collective of that world fails.
#[derive(Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The ranks could not be started.
    #[error("cannot launch: {0}")]
    Launch(String),
    /// A rank panicked.
    #[error("rank {rank} panicked: {message}")]
    #[non_exhaustive]
    Panicked {
        /// The rank.
        rank: usize,
        /// Its panic message.
        message: String,
    },
    /// A rank returned an error.
    #[error("rank {rank} failed: {message}")]
    #[non_exhaustive]
    Failed {
        /// The rank.
        rank: usize,
        /// The text of its error.
        message: String,
    },
    /// The ranks called different collectives, or the same one with different models or shapes.
    #[error("the ranks disagree: {0}")]
    Mismatch(String),
    /// A rank did not reach a collective in time.
    #[error("rank {rank} timed out after {after:?} in {call}, waiting for {}", ranks(.absent))]
    #[non_exhaustive]
    Timeout {
        /// The rank that gave up.
        rank: usize,
        /// The collective.
        call: String,
        /// The ranks that had not arrived. Under MPI it has only the first, and it is empty if data was on its way.
        absent: Vec<usize>,
        /// The timeout.
        after: Duration,
    },
    /// Rank 0 could not write a file for all ranks. The old file stays, and the world goes on.
    #[error("{0}")]
    NotSaved(String),
    /// A world was used after its launch had returned.
    #[error("the launch that made this world has ended")]
    Ended,
}

/// The same line as `Display`, because `unwrap` and a `main` that returns an error print this.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

fn ranks(absent: &[usize]) -> String {
    match absent {
        [] => "another rank".to_owned(),
        [rank] => format!("rank {rank}"),
        several => format!("ranks {several:?}"),
    }
}

/// The text of a caught panic.
pub(crate) fn panic_message(payload: &(dyn std::any::Any + Send)) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message").to_owned()
}
