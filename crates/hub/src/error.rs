use std::path::PathBuf;

use tealight_core::{Error, ErrorKind};

/// Why a model cannot be found or downloaded. [`Error::downcast_ref`] finds it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HubError {
    /// The name is neither a folder nor of the form `owner/model`.
    #[error(
        "`{name}` is no folder, and no name on the hub. Give the folder that holds config.json, or \
         a name such as distilbert/distilbert-base-uncased"
    )]
    BadName {
        /// The model, as it was named.
        name: String,
    },

    /// The name of a file to download is no plain path inside a repository.
    #[error(
        "{file:?} is no name of a file on the hub. Give a path inside the repository, of letters, \
         digits, `-`, `_` and `.`"
    )]
    #[non_exhaustive]
    BadFileName {
        /// The file, as it was named.
        file: String,
    },

    /// The hub has the model, but not a file that is needed.
    #[error(
        "`{name}` has no {file} on {endpoint}. Choose another model or revision, or load it in \
         `transformers`, call `save_pretrained` and give that folder"
    )]
    #[non_exhaustive]
    MissingFile {
        /// The model, as it was named.
        name: String,
        /// The hub's address.
        endpoint: String,
        /// The file's name, or the names of all that would do.
        file: String,
    },

    /// The hub has no such model, or will not show it.
    #[error(
        "`{name}` is no folder, and {endpoint} does not give a model of that name ({reason}). \
         Check the spelling; for a private or gated model, set HF_TOKEN to a valid token or run \
         `hf auth login`"
    )]
    #[non_exhaustive]
    NotOnHub {
        /// The model, as it was named.
        name: String,
        /// The hub's address.
        endpoint: String,
        /// The hub's HTTP status.
        status: u16,
        /// The HTTP status, with the hub's message.
        reason: String,
    },

    /// The hub has the model, but denies access to one of its files.
    #[error(
        "{endpoint} denies access to {file} of `{name}` ({reason}). Ask for access on the model's \
         page, and set HF_TOKEN to a valid token or run `hf auth login`"
    )]
    #[non_exhaustive]
    Denied {
        /// The model, as it was named.
        name: String,
        /// The hub's address.
        endpoint: String,
        /// The file's name.
        file: String,
        /// The HTTP status, with the hub's message.
        reason: String,
    },

    /// The hub cannot be reached, and the cache lacks the model.
    #[error(
        "`{name}` is no folder, and is not in the cache at {cache}, and {reason}. Run once with a \
         network, copy the cache from a machine that has it, or give the model's folder"
    )]
    #[non_exhaustive]
    Unreachable {
        /// The model, as it was named.
        name: String,
        /// The cache's folder.
        cache: PathBuf,
        /// Why the hub was not reached.
        reason: String,
    },

    /// A download is incomplete or corrupt.
    #[error("cannot download {url}: {problem}. Run again; what has arrived intact is kept")]
    #[non_exhaustive]
    Download {
        /// The file's address.
        url: String,
        /// What went wrong.
        problem: String,
    },
}

impl From<HubError> for Error {
    fn from(error: HubError) -> Self {
        ErrorKind::Hub.error(error)
    }
}
