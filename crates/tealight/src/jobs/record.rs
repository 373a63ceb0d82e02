//! What a saved folder says about the job that made it.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tealight_sys::{SETTINGS_LIMIT_BYTES, read_text, write_atomically};

use crate::data::ChatDate;
use crate::{ErrorKind, FileError, Result};

pub(super) const RECORD_FILE: &str = "tealight_job.json";
const FORMAT: &str = "tealight-job-1";

/// Which weights a job trains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Tuning {
    /// LoRA adapters of this rank. The model's own weights are frozen, and stay in their files.
    Lora(usize),
    /// All of them.
    Full,
}

impl fmt::Display for Tuning {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lora(rank) => write!(formatter, "LoRA of rank {rank}"),
            Self::Full => write!(formatter, "all weights"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    #[serde(flatten)]
    pub job: Job,
    /// The pretrained model: a hub name with its commit, or a full path.
    pub base: String,
    /// 4 for NF4. Otherwise the base is used as it is stored.
    pub base_bits: Option<u8>,
    /// The checksum of the adapters that the run began with.
    pub first_adapters: Option<String>,
    pub tuning: Tuning,
    pub max_length: usize,
}

/// Each job's own settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "job", rename_all = "snake_case")]
pub(super) enum Job {
    Chat(ChatSettings),
    Classify(EncoderSettings),
    Tag(EncoderSettings),
    Embed(EncoderSettings),
    Qa(EncoderSettings),
    Images(EncoderSettings),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct EncoderSettings {
    /// Only the job itself reads them.
    pub settings: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ChatSettings {
    pub system: Option<String>,
    /// What a template that prints the date is told.
    pub date: ChatDate,
    /// Whether the data was plain text, so that a prompt is continued and not answered.
    pub continues_text: bool,
    /// What the result depends on beside the weights: the configuration, the tokenizer and the template.
    #[serde(default)]
    pub base_settings: BTreeMap<String, String>,
}

impl Record {
    /// The record in `folder`, if it has one.
    pub fn load(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(RECORD_FILE);
        if !path.exists() {
            return Ok(None);
        }
        let text = read_text(&path, SETTINGS_LIMIT_BYTES).map_err(FileError::io("read", &path))?;
        Self::parse(&text, &path).map(Some)
    }

    /// Errors name `place`.
    pub fn parse(text: &str, place: &Path) -> Result<Self> {
        let refusal =
            |problem: String| ErrorKind::File.error(format!("{}: {problem}", place.display()));
        let unreadable = |cause: serde_json::Error| {
            refusal(format!(
                "{cause}. The record of the job is damaged, or a later tealight wrote it. Restore it, or upgrade tealight"
            ))
        };
        let stored: Value = serde_json::from_str(text).map_err(unreadable)?;
        if stored["format"] != FORMAT {
            let found = &stored["format"];
            return Err(refusal(format!(
                "its format is {found}, and this tealight reads {FORMAT}. Upgrade tealight"
            )));
        }
        serde_json::from_value(stored).map_err(unreadable)
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        let path = folder.join(RECORD_FILE);
        let failed = FileError::io("write", &path);
        write_atomically(&path, &failed, |file| {
            file.write_all(self.to_json().as_bytes()).map_err(&failed)
        })
    }

    pub fn to_json(&self) -> String {
        let mut stored = serde_json::json!(self);
        stored["format"] = FORMAT.into();
        format!("{stored:#}\n")
    }
}
