use std::path::PathBuf;

/// A model that cannot be found, fetched or used.
/// [`Error::downcast_ref`](tealight_core::Error::downcast_ref) finds it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its variant's fields")]
pub enum PretrainedError {
    #[error(
        "`{name}` is no folder, and no name on the hub. Give the folder that holds config.json, or \
         a name such as distilbert/distilbert-base-uncased"
    )]
    #[non_exhaustive]
    BadName { name: String },

    #[error(
        "`{name}` is no folder, and {endpoint} does not give a model of that name (HTTP {status}). \
         Check the spelling; for a private or gated model, set HF_TOKEN"
    )]
    #[non_exhaustive]
    NotOnHub { name: String, endpoint: String, status: u16 },

    #[error(
        "`{name}` is no folder, and is not in the cache at {cache}, and {reason}. Run once with a \
         network, copy the cache from a machine that has it, or give the model's folder"
    )]
    #[non_exhaustive]
    Unreachable { name: String, cache: PathBuf, reason: String },

    #[error("cannot download {url}: {problem}. Run again; what has arrived intact is kept")]
    #[non_exhaustive]
    Download { url: String, problem: String },

    #[error("{model} has no {file}. {advice}")]
    #[non_exhaustive]
    MissingFile { model: String, file: &'static str, advice: &'static str },

    #[error(
        "{path}: `model_type` is {found}, and tealight builds \"bert\" and \"distilbert\". Choose a \
         model of one of those types"
    )]
    #[non_exhaustive]
    UnknownArchitecture { path: PathBuf, found: String },

    #[error("{path}: {problem}. Mend the file, or choose another model")]
    #[non_exhaustive]
    BadConfig { path: PathBuf, problem: String },

    #[error("{problem}. If a download was cut short, delete the file and fetch it again")]
    #[non_exhaustive]
    DamagedWeights { problem: String },

    #[error("{path} does not fit the model: {problem}")]
    #[non_exhaustive]
    WrongWeights { path: PathBuf, problem: String },
}

impl From<PretrainedError> for tealight_core::Error {
    fn from(error: PretrainedError) -> Self {
        Self::other(error)
    }
}
