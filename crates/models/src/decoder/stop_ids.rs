//! Telling `transformers` where a saved model's answers end.

use std::io::Write;
use std::path::Path;

use serde_json::Value;
use tealight_core::Result;
use tealight_data::ChatFormat;
use tealight_nn::{FileError, replace_file};
use tealight_sys::{SETTINGS_LIMIT_BYTES, read_text};

use super::PretrainedDecoder;
use crate::pretrained::settings::Object;
use crate::pretrained::{CONFIG_FILE, bad_config};

pub(super) const GENERATION_FILE: &str = "generation_config.json";
const EOS: &str = "eos_token_id";

impl PretrainedDecoder {
    /// Adds the format's stop ids to the `generation_config.json` in a folder that has the
    /// [settings](Self::save_settings). `transformers` stops at no others, so it would write on
    /// past a template's end of turn.
    pub fn save_stop_ids(format: &ChatFormat, folder: impl AsRef<Path>) -> Result<()> {
        let path = folder.as_ref().join(GENERATION_FILE);
        let mut settings =
            read(&if path.exists() { path.clone() } else { path.with_file_name(CONFIG_FILE) })?;
        if !path.exists() {
            settings.retain(|key, _| key.ends_with("_token_id"));
        }
        let mut ids = match settings.remove(EOS) {
            Some(Value::Array(ids)) => ids,
            one => Vec::from_iter(one.filter(Value::is_number)),
        };
        // A template that cannot be rendered has no end of turn that anything was trained on.
        let mut missing = format.stop_ids().unwrap_or_default();
        missing.retain(|&id| !ids.contains(&id.into()));
        if missing.is_empty() {
            return Ok(());
        }
        ids.extend(missing.into_iter().map(Value::from));
        settings.insert(EOS.into(), ids.into());
        // With this key, `transformers` may prefer the ids of `config.json`.
        settings.remove("_from_model_config");
        let text = format!("{:#}\n", Value::from(settings));
        replace_file(&path, |file| {
            file.write_all(text.as_bytes()).map_err(FileError::io("write", &path))
        })
    }
}

fn read(path: &Path) -> Result<Object> {
    let text = read_text(path, SETTINGS_LIMIT_BYTES).map_err(FileError::io("read", path))?;
    serde_json::from_str(&text).map_err(|cause| bad_config(path, cause.to_string()))
}
