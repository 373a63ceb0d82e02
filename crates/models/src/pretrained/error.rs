use std::path::PathBuf;

use tealight_core::{Error, ErrorKind};

/// A model folder that cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PretrainedError {
    /// One of the model's files is not there.
    #[error("{model} has no {file}. {advice}")]
    MissingFile { model: String, file: &'static str, advice: &'static str },

    /// The model is of a family that tealight does not build.
    #[error(
        "{path}: `model_type` is {found}, and tealight builds \"bert\" and \"distilbert\". Choose a \
         model of one of those types"
    )]
    UnknownArchitecture { path: PathBuf, found: String },

    /// A configuration file cannot be used.
    #[error("{path}: {problem}. Mend the file, or choose another model")]
    BadConfig { path: PathBuf, problem: String },

    /// The weights' file cannot be read.
    #[error("{problem}. If a download was cut short, delete the file and fetch it again")]
    DamagedWeights { problem: String },

    /// A model was built for pretrained weights, and used without them.
    #[error(
        "the model was built from the configuration of `{name}`, but its `{parameter}` is still \
         random. Call `Pretrained::load` on it first, with weights that lack nothing. To start \
         from random weights, build it from `BertConfig::with_random_weights`"
    )]
    NotLoaded { name: String, parameter: String },

    /// The weights are not those of the configuration.
    #[error("{path} does not fit the model: {problem}")]
    WrongWeights { path: PathBuf, problem: String },
}

impl From<PretrainedError> for Error {
    fn from(error: PretrainedError) -> Self {
        match error {
            PretrainedError::NotLoaded { .. } => ErrorKind::Model.error(error),
            _ => ErrorKind::File.error(error),
        }
    }
}
