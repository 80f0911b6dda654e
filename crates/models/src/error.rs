//! What can go wrong with a model's files, or with data for it.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

/// A model or a data file that could not be had or used. It displays as one line.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server, or the way to it, failed.
    #[error("cannot download {url}: {reason}")]
    Download {
        /// What was asked for.
        url: String,
        /// What happened.
        reason: String,
    },
    /// A local file could not be read or written.
    #[error("{path}: {cause}")]
    File {
        /// The file.
        path: PathBuf,
        /// The system's reason.
        cause: std::io::Error,
    },
    /// Something is missing or damaged, or asks for what is not implemented.
    #[error("{place}: {reason}")]
    Invalid {
        /// A model, a file or a line.
        place: String,
        /// What is wrong with it.
        reason: String,
    },
    /// A file of weights could not be read or written.
    #[error(transparent)]
    Weights(#[from] gradwright::io::Error),
}

/// The same line as `Display`, because `unwrap` and a `main` that returns an error print this.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Error {
    pub(crate) fn invalid(place: impl Display, reason: impl Display) -> Self {
        Self::Invalid { place: place.to_string(), reason: reason.to_string().replace('\n', " ") }
    }

    pub(crate) fn file(path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }
}

/// A value from a file, cut if it is long.
pub(crate) fn brief(value: &serde_json::Value) -> String {
    let text = value.to_string();
    let end = text.floor_char_boundary(80);
    format!("{}{}", &text[..end], if end < text.len() { "…" } else { "" })
}
