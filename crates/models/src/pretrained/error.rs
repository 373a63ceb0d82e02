use std::path::PathBuf;

/// A model that cannot be found, fetched or used.
/// [`Error::downcast_ref`](tealight_core::Error::downcast_ref) finds it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PretrainedError {
    /// The name is neither a folder nor of the form `owner/model`.
    #[error(
        "`{name}` is no folder, and no name on the hub. Give the folder that holds config.json, or \
         a name such as distilbert/distilbert-base-uncased"
    )]
    #[non_exhaustive]
    BadName {
        /// The model, as it was named.
        name: String,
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
        /// The same, with the hub's own words.
        reason: String,
    },

    /// The hub has the model, and will not give one of its files.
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
        file: &'static str,
        /// The HTTP status, with the hub's own words.
        reason: String,
    },

    /// The hub cannot be asked, and the cache lacks the model.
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

    /// A file did not arrive whole.
    #[error("cannot download {url}: {problem}. Run again; what has arrived intact is kept")]
    #[non_exhaustive]
    Download {
        /// The file's address.
        url: String,
        /// What went wrong.
        problem: String,
    },

    /// One of the model's files is not there.
    #[error("{model} has no {file}. {advice}")]
    #[non_exhaustive]
    MissingFile {
        /// Its name or folder.
        model: String,
        /// The file's name.
        file: &'static str,
        /// The way out.
        advice: &'static str,
    },

    /// The model is of a family that tealight does not build.
    #[error(
        "{path}: `model_type` is {found}, and tealight builds \"bert\" and \"distilbert\". Choose a \
         model of one of those types"
    )]
    #[non_exhaustive]
    UnknownArchitecture {
        /// The file.
        path: PathBuf,
        /// Its `model_type`.
        found: String,
    },

    /// A configuration file cannot be used.
    #[error("{path}: {problem}. Mend the file, or choose another model")]
    #[non_exhaustive]
    BadConfig {
        /// The file.
        path: PathBuf,
        /// What was found, and what was expected.
        problem: String,
    },

    /// The weights' file cannot be read.
    #[error("{problem}. If a download was cut short, delete the file and fetch it again")]
    #[non_exhaustive]
    DamagedWeights {
        /// What was found, and what was expected.
        problem: String,
    },

    /// A model was built for pretrained weights, and used without them.
    #[error(
        "the model was built from the configuration of `{name}`, but its `{parameter}` is still \
         random. Call `Pretrained::load` on it first, with weights that lack nothing. To start \
         from random weights, build it from `BertConfig::with_random_weights`"
    )]
    #[non_exhaustive]
    NotLoaded {
        /// The pretrained model's name or folder.
        name: String,
        /// The first parameter that has no weights.
        parameter: String,
    },

    /// The weights are not those of the configuration.
    #[error("{path} does not fit the model: {problem}")]
    #[non_exhaustive]
    WrongWeights {
        /// The file.
        path: PathBuf,
        /// What was found, and what was expected.
        problem: String,
    },
}

impl From<PretrainedError> for tealight_core::Error {
    fn from(error: PretrainedError) -> Self {
        use {PretrainedError::*, tealight_core::ErrorKind};
        let kind = match error {
            BadName { .. } | NotOnHub { .. } | Denied { .. } => ErrorKind::Hub,
            Unreachable { .. } | Download { .. } => ErrorKind::Hub,
            NotLoaded { .. } => ErrorKind::Model,
            _ => ErrorKind::File,
        };
        kind.error(error)
    }
}
