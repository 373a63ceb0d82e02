//! The errors of this crate. Each says where the problem is and how to fix it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

/// The result of reading or batching data. `?` turns its error into the general one.
pub type Result<T, E = DataError> = std::result::Result<T, E>;

/// An error in a file, an example or an option. `Debug` prints the same message as `Display`.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum DataError {
    /// A file could not be opened, read or written.
    #[error("cannot {action} {path}: {cause}")]
    #[non_exhaustive]
    Io {
        /// What was tried, such as `read`.
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// What the system or the decompressor said.
        cause: Arc<io::Error>,
    },
    /// The cache or a temporary file failed.
    #[error(
        "cannot use the data cache or a temporary file: {cause}. \
         Free some disk space, or set TEALIGHT_CACHE to a folder that has room"
    )]
    #[non_exhaustive]
    Storage {
        /// What the system said.
        cause: Arc<io::Error>,
    },
    /// A file cannot be used at all: it is empty, binary, or not what the reader reads.
    #[error("{path}: {problem}")]
    #[non_exhaustive]
    BadFile {
        /// The file.
        path: PathBuf,
        /// What is wrong, and how to fix it.
        problem: String,
    },
    /// One row is wrong. Readers can skip and count these.
    #[error("{path}, line {line}: {problem}. Mend the row, or skip such rows (--skip-bad-rows)")]
    #[non_exhaustive]
    BadRow {
        /// The file.
        path: PathBuf,
        /// The line on which the row starts, from 1.
        line: u64,
        /// What was found, and what was expected.
        problem: String,
    },
    /// A line is longer than [`Files::line_limit_bytes`](crate::Files::line_limit_bytes).
    #[error(
        "{path}, line {line}: longer than the limit of {limit_bytes} bytes. \
         Check the file's line ends, or raise `Files::line_limit_bytes`"
    )]
    #[non_exhaustive]
    LineTooLong {
        /// The file.
        path: PathBuf,
        /// The line, from 1.
        line: u64,
        /// The limit in force.
        limit_bytes: usize,
    },
    /// Two files that belong together line by line have different lengths.
    #[error(
        "{longer}, line {line}: nothing belongs with this line, because {shorter} has ended. \
         The two files must match row for row"
    )]
    #[non_exhaustive]
    UnequalFiles {
        /// The file that has more lines.
        longer: PathBuf,
        /// The first line of `longer` that has no counterpart, from 1.
        line: u64,
        /// The file that ended.
        shorter: PathBuf,
    },
    /// Values do not fit a shape, or examples do not fit each other.
    #[error("{problem}")]
    #[non_exhaustive]
    Shape {
        /// What was found, and what was expected.
        problem: String,
    },
    /// An option has a value that cannot work.
    #[error("{setting}: {problem}")]
    #[non_exhaustive]
    InvalidSetting {
        /// The option's name.
        setting: &'static str,
        /// What was given, and what is allowed.
        problem: String,
    },
    /// Code that makes examples panicked.
    #[error("the code that makes examples panicked: {message}")]
    #[non_exhaustive]
    Panicked {
        /// The panic's message.
        message: String,
    },
    /// An error from your own source or closure; see [`DataError::custom`].
    #[error("{0}")]
    Custom(Arc<dyn std::error::Error + Send + Sync>),
}

impl DataError {
    /// Wraps an error or a message of your own.
    pub fn custom(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Custom(error.into().into())
    }

    pub(crate) fn io(action: &'static str, path: &Path, cause: io::Error) -> Self {
        Self::Io { action, path: path.to_owned(), cause: Arc::new(cause) }
    }

    pub(crate) fn storage(cause: io::Error) -> Self {
        Self::Storage { cause: Arc::new(cause) }
    }

    pub(crate) fn changed_cache() -> Self {
        Self::storage(io::Error::other("it was changed while in use"))
    }

    pub(crate) fn unequal_files(longer: &Path, line: u64, shorter: &Path) -> Self {
        Self::UnequalFiles { longer: longer.to_owned(), line, shorter: shorter.to_owned() }
    }

    pub(crate) fn bad_file(path: &Path, problem: impl Into<String>) -> Self {
        Self::BadFile { path: path.to_owned(), problem: problem.into() }
    }

    pub(crate) fn shape(problem: impl Into<String>) -> Self {
        Self::Shape { problem: problem.into() }
    }

    pub(crate) fn bad_option(option: &'static str, problem: impl Into<String>) -> Self {
        Self::InvalidSetting { setting: option, problem: problem.into() }
    }
}

impl fmt::Debug for DataError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Runs work that calls a user's code, and turns a panic into an error.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let owned = payload.downcast_ref::<String>().map(String::as_str);
        let message = owned.or_else(|| payload.downcast_ref::<&str>().copied());
        Err(DataError::Panicked { message: message.unwrap_or("no message").to_owned() })
    })
}

/// So that `?` works on tensors in code that makes examples.
impl From<tealight_core::Error> for DataError {
    fn from(error: tealight_core::Error) -> Self {
        error.downcast_ref().cloned().unwrap_or_else(|| Self::custom(error))
    }
}

/// Refuses 0 as the value of `setting`.
pub(crate) fn check_not_zero(setting: &'static str, value: impl Into<Option<usize>>) -> Result<()> {
    match value.into() {
        Some(0) => Err(DataError::bad_option(setting, "is 0, but must be at least 1")),
        _ => Ok(()),
    }
}
