//! What can go wrong with a file.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// A file that could not be read, written or used. It displays as one line that names the file.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system could not read the file.
    #[error("cannot read {path}: {cause}")]
    #[non_exhaustive]
    Read {
        /// The file.
        path: PathBuf,
        /// The system's reason.
        cause: io::Error,
    },
    /// The file could not be written.
    #[error("cannot write {path}: {cause}")]
    #[non_exhaustive]
    Write {
        /// The file.
        path: PathBuf,
        /// The system's reason, such as a full disk.
        cause: io::Error,
    },
    /// The file is truncated, corrupt, or of another kind.
    #[error("{path}: {reason}")]
    #[non_exhaustive]
    Invalid {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A cell of a table is not what its column needs.
    #[error("{path}: line {line}, column {}: {reason}", Quoted(column))]
    #[non_exhaustive]
    Cell {
        /// The file.
        path: PathBuf,
        /// The line on which the cell's row starts, from 1, as an editor counts.
        line: usize,
        /// The name of the cell's column.
        column: String,
        /// What is wrong with it.
        reason: String,
    },
    /// The checkpoint is in a later format than this release knows.
    #[error(
        "{path}: the checkpoint has format version {version}, but this gradwright reads only up \
         to {}; use a newer release",
        crate::format::VERSION
    )]
    #[non_exhaustive]
    NewerVersion {
        /// The file.
        path: PathBuf,
        /// Its format version.
        version: u64,
    },
    /// The file's tensors do not fit the model.
    #[error("{path} does not fit the model: {mismatch}")]
    #[non_exhaustive]
    Mismatch {
        /// The file.
        path: PathBuf,
        /// Every tensor that does not fit.
        mismatch: Mismatch,
    },
}

/// The same line as `Display`, because `unwrap` and a `main` that returns an error print this.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A reader's failure, before it is tied to a path.
pub(crate) enum Fault {
    Io(io::Error),
    Invalid(String),
    NewerVersion(u64),
}

impl From<io::Error> for Fault {
    fn from(cause: io::Error) -> Self {
        Self::Io(cause)
    }
}

impl Fault {
    pub fn at(self, path: &Path) -> Error {
        let path = path.to_owned();
        match self {
            Self::Io(cause) => Error::Read { path, cause },
            Self::Invalid(reason) => Error::Invalid { path, reason },
            Self::NewerVersion(version) => Error::NewerVersion { path, version },
        }
    }
}

macro_rules! invalid {
    ($($reason:tt)*) => { $crate::error::Fault::Invalid(format!($($reason)*)) };
}
pub(crate) use invalid;

/// Shows text from a file in a message: in backquotes, on one line, and cut if it is long.
pub(crate) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = self.0.floor_char_boundary(60);
        let more = if end < self.0.len() { "…" } else { "" };
        write!(f, "`{}{more}`", self.0[..end].escape_debug())
    }
}

/// How a set of named tensors differs from a model.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mismatch {
    /// In the model, but not given.
    pub missing: Vec<String>,
    /// Given, but not in the model.
    pub unexpected: Vec<String>,
    /// In both, with another shape or kind of element: the name, and the difference in words.
    pub misshaped: Vec<(String, String)>,
}

impl Mismatch {
    /// Whether everything fits.
    pub fn is_empty(&self) -> bool {
        self.missing.is_empty() && self.unexpected.is_empty() && self.misshaped.is_empty()
    }

    pub(crate) fn at(self, path: &Path) -> Error {
        Error::Mismatch { path: path.to_owned(), mismatch: self }
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        for (kind, names) in [("missing", &self.missing), ("unexpected", &self.unexpected)] {
            if !names.is_empty() {
                parts.push(format!("{kind} `{}`", names.join("`, `").escape_debug()));
            }
        }
        parts.extend(self.misshaped.iter().map(|(name, how)| format!("`{name}` {how}")));
        if parts.is_empty() {
            return f.write_str("everything fits");
        }
        f.write_str(&parts.join("; "))
    }
}

impl std::error::Error for Mismatch {}
