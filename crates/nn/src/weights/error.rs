use std::{
    io,
    path::{Path, PathBuf},
};

/// A fault in a saved model or a checkpoint. [`Error::downcast_ref`](tealight_core::Error::downcast_ref)
/// finds it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its variant's fields")]
pub enum FileError {
    #[error("cannot {action} {path}: {cause}")]
    #[non_exhaustive]
    Io { action: &'static str, path: PathBuf, cause: io::Error },

    #[error("{path} is damaged, or is no safetensors file: {problem}")]
    #[non_exhaustive]
    Damaged { path: PathBuf, problem: String },

    #[error(
        "{path} is a Git LFS pointer, and not the weights. Run `git lfs install` and `git lfs pull` \
         in its repository"
    )]
    #[non_exhaustive]
    LfsPointer { path: PathBuf },

    #[error(
        "{path} was written over after it was loaded, and before all of its weights were used. \
         Load it again"
    )]
    #[non_exhaustive]
    Overwritten { path: PathBuf },

    #[error(
        "{path} has format version {found}, and this tealight reads up to {known}. Upgrade tealight"
    )]
    #[non_exhaustive]
    TooNew { path: PathBuf, found: String, known: &'static str },

    #[error(
        "{path} does not fit this model: {problem}. Build the model as it was when it was saved"
    )]
    #[non_exhaustive]
    Mismatch { path: PathBuf, problem: String },
}

impl FileError {
    /// For `map_err`: says that `action`, such as `read`, failed on `path`.
    pub fn io(action: &'static str, path: &Path) -> impl Fn(io::Error) -> tealight_core::Error {
        move |cause| Self::Io { action, path: path.into(), cause }.into()
    }

    #[doc(hidden)]
    pub fn damaged(path: &Path, problem: impl ToString) -> tealight_core::Error {
        Self::Damaged { path: path.into(), problem: problem.to_string() }.into()
    }
}

impl From<FileError> for tealight_core::Error {
    fn from(error: FileError) -> Self {
        Self::other(error)
    }
}
