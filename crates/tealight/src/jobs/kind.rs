//! Which job a model is for.

use std::fmt;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tealight_sys::{SETTINGS_LIMIT_BYTES, read_text};

use super::finished::expect_finished;
use super::record::{EncoderSettings, Job, Record};
use super::source::ADAPTER_FOLDER;
use crate::Result;
use crate::models::{Hub, ImageClassifier};

pub(super) const CONFIG_FILE: &str = "config.json";

/// What a model is trained to do. It prints as the command's name for the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobKind {
    /// Answering messages, or continuing texts.
    Chat,
    /// Giving a text labels, or a number.
    Classify,
    /// Finding labelled spans in a text.
    Tag,
    /// Turning texts into vectors.
    Embed,
    /// Finding a question's answer in a text.
    Qa,
    /// Giving a picture a class.
    Images,
}

impl JobKind {
    /// The job of a run's folder, or else the one that the `config.json` of a folder or of a model on
    /// the hub implies. A text encoder without a head embeds, and anything that is no encoder chats.
    pub fn of(name: impl AsRef<Path>) -> Result<Self> {
        let name = &run_of_adapter(name.as_ref());
        let config = if name.is_dir() {
            expect_finished(name, true)?;
            if let Some(record) = Record::load(name)? {
                return Ok(record.job.kind());
            }
            Some(name.join(CONFIG_FILE))
        } else {
            Hub::from_environment().download(&name.to_string_lossy(), CONFIG_FILE).ok()
        };
        // Opening the model says what is wrong with it.
        let text = config.and_then(|path| read_text(&path, SETTINGS_LIMIT_BYTES).ok());
        let config = text.and_then(|text| serde_json::from_str(&text).ok());
        Ok(config.map_or(Self::Chat, |config| Self::of_config(&config)))
    }

    fn of_config(config: &Value) -> Self {
        match config["architectures"][0].as_str().unwrap_or_default() {
            _ if ImageClassifier::is_described_by(config) => Self::Images,
            _ if !config["model_type"].as_str().is_some_and(|own| own.contains("bert")) => {
                Self::Chat
            }
            class if class.ends_with("ForSequenceClassification") => Self::Classify,
            class if class.ends_with("ForTokenClassification") => Self::Tag,
            class if class.ends_with("ForQuestionAnswering") => Self::Qa,
            _ => Self::Embed,
        }
    }
}

impl fmt::Display for JobKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Chat => "chat",
            Self::Classify => "classify",
            Self::Tag => "tag",
            Self::Embed => "embed",
            Self::Qa => "qa",
            Self::Images => "images",
        })
    }
}

impl Job {
    /// `kind` is not [`JobKind::Chat`].
    pub(super) fn of_encoder(kind: JobKind, settings: Value) -> Self {
        let settings = EncoderSettings { settings };
        match kind {
            JobKind::Tag => Self::Tag(settings),
            JobKind::Embed => Self::Embed(settings),
            JobKind::Qa => Self::Qa(settings),
            JobKind::Images => Self::Images(settings),
            JobKind::Classify | JobKind::Chat => Self::Classify(settings),
        }
    }

    pub(super) fn kind(&self) -> JobKind {
        match self {
            Self::Chat(_) => JobKind::Chat,
            Self::Classify(_) => JobKind::Classify,
            Self::Tag(_) => JobKind::Tag,
            Self::Embed(_) => JobKind::Embed,
            Self::Qa(_) => JobKind::Qa,
            Self::Images(_) => JobKind::Images,
        }
    }

    pub(super) fn encoder_settings(&self) -> Option<&Value> {
        match self {
            Self::Chat(_) => None,
            Self::Classify(own)
            | Self::Tag(own)
            | Self::Embed(own)
            | Self::Qa(own)
            | Self::Images(own) => Some(&own.settings),
        }
    }
}

/// An encoder's adapters are merged in the folder above them, which also has its labels.
pub(super) fn run_of_adapter(name: &Path) -> PathBuf {
    let is_adapter =
        name.ends_with(ADAPTER_FOLDER) && name.is_dir() && !name.join(CONFIG_FILE).exists();
    let run = name.parent().filter(|run| is_adapter && run.join(CONFIG_FILE).is_file());
    run.map_or(name.into(), |run| Path::new(".").join(run))
}
