use std::io;
use std::path::{Path, PathBuf};

/// An error in a saved model or a checkpoint.
/// [`Error::downcast_ref`](tealight_core::Error::downcast_ref) finds it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    /// A file could not be opened, read or written.
    #[error("cannot {action} {path}: {cause}")]
    #[non_exhaustive]
    Io {
        /// What was tried, such as `read`.
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },

    /// A file is truncated or altered, or is of another kind.
    #[error("{path} is damaged, or is no safetensors file: {problem}")]
    #[non_exhaustive]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What was found, and what was expected.
        problem: String,
    },

    /// A PyTorch file is truncated or altered, or holds more than tensors.
    #[error(
        "{path} is damaged, or is no `state_dict` of PyTorch's: {problem}. Fetch it again, or load \
         it in Python and save it as safetensors"
    )]
    #[non_exhaustive]
    BadPickle {
        /// The file.
        path: PathBuf,
        /// What was found.
        problem: String,
    },

    /// A repository was cloned without its large files.
    #[error(
        "{path} is a Git LFS pointer, and not the weights. Run `git lfs install` and `git lfs pull` \
         in its repository"
    )]
    #[non_exhaustive]
    LfsPointer {
        /// The file.
        path: PathBuf,
    },

    /// A file changed while weights were still to be read from it.
    #[error(
        "{path} was written over after it was loaded, and the model still reads weights from it. \
         Put the file back as it was, and load it again"
    )]
    #[non_exhaustive]
    Overwritten {
        /// The file.
        path: PathBuf,
    },

    /// The file was trained on other frozen weights than the model has.
    #[error("{path} was trained on the base in {base}, but {problem}")]
    #[non_exhaustive]
    OtherBase {
        /// The checkpoint, saved model or adapter.
        path: PathBuf,
        /// The folder that the base was in.
        base: PathBuf,
        /// How the model's base differs, and the way out.
        problem: String,
    },

    /// A later tealight wrote the file.
    #[error(
        "{path} has format version {found}, and this tealight reads up to {known}. Upgrade tealight"
    )]
    #[non_exhaustive]
    TooNew {
        /// The file.
        path: PathBuf,
        /// The file's version.
        found: String,
        /// The newest version that this tealight reads.
        known: &'static str,
    },

    /// Names or shapes differ between the file and the model.
    #[error(
        "{path} does not fit this model: {problem}. Build the model as it was when it was saved"
    )]
    #[non_exhaustive]
    Mismatch {
        /// The file.
        path: PathBuf,
        /// What was found, and what was expected.
        problem: String,
    },
}

impl FileError {
    /// For `map_err`: says that `action`, such as `read`, failed on `path`.
    #[doc(hidden)]
    pub fn io(action: &'static str, path: &Path) -> impl Fn(io::Error) -> tealight_core::Error {
        move |cause| Self::Io { action, path: path.into(), cause }.into()
    }

    #[doc(hidden)]
    pub fn mismatch(path: &Path, problem: String) -> tealight_core::Error {
        Self::Mismatch { path: path.into(), problem }.into()
    }

    #[doc(hidden)]
    pub fn damaged(path: &Path, problem: impl ToString) -> tealight_core::Error {
        Self::Damaged { path: path.into(), problem: problem.to_string() }.into()
    }
}

impl From<FileError> for tealight_core::Error {
    fn from(error: FileError) -> Self {
        tealight_core::ErrorKind::File.error(error)
    }
}
