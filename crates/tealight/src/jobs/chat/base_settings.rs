//! What adapters and checkpoints need of their base beside its weights, and whether it still holds.

use std::collections::BTreeMap;

use crate::data::ChatFormat;
use crate::models::PretrainedDecoder;
use crate::{ErrorKind, Result};

pub(super) type BaseSettings = BTreeMap<String, String>;

pub(super) fn of_config(pretrained: &PretrainedDecoder) -> BaseSettings {
    let all = pretrained.config().arithmetic().into_iter();
    all.map(|(key, value)| (key.into(), value)).collect()
}

pub(super) fn of_format(format: &ChatFormat) -> Result<BaseSettings> {
    let hex = |checksum: u64| format!("{checksum:016x}");
    // A template that cannot be rendered is no obstacle to training on text.
    let mut stop_ids = format.stop_ids().unwrap_or_default();
    stop_ids.sort_unstable();
    Ok(BaseSettings::from([
        ("chat_template".into(), format.template_checksum().map_or("none".into(), hex)),
        ("tokenizer".into(), hex(format.tokenizer_checksum()?)),
        ("eos_token_id".into(), format!("{stop_ids:?}")),
    ]))
}

/// Compares the settings that both have.
pub(super) fn expect_unchanged(
    pretrained: &PretrainedDecoder,
    then: &BaseSettings,
    now: &BaseSettings,
) -> Result<()> {
    let folder = pretrained.tokenizer_folder().display();
    let changes = Vec::from_iter(now.iter().filter_map(|(key, now)| {
        let then = then.get(key).filter(|then| *then != now)?;
        Some(match key.as_str() {
            "chat_template" => format!("the chat template in {folder} is another"),
            "tokenizer" => format!("the tokenizer in {folder} is another"),
            "eos_token_id" => format!("the stop ids (`{key}`) were {then}, and are {now}"),
            _ => format!("`{key}` in config.json was {then}, and is {now}"),
        })
    }));
    if changes.is_empty() {
        return Ok(());
    }
    Err(ErrorKind::File.error(format!(
        "the base model {} has changed since the run was trained: {}. Restore its files, or train a new run",
        pretrained.name(),
        changes.join("; ")
    )))
}
