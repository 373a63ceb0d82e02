//! What a tokenizer's settings say about cutting long texts.

use std::io::Write;
use std::path::Path;

use serde_json::{Map, Value};
use tealight_sys::{SETTINGS_LIMIT_BYTES, read_text, write_atomically};

use crate::jobs::kind::JobKind;
use crate::models::Pretrained;
use crate::{ErrorKind, FileError, Result};

const SETTINGS_FILE: &str = "tokenizer_config.json";

/// Refuses a model that keeps a long text's end, for the jobs that cut texts.
pub(super) fn expect_cut_at_end(job: JobKind, pretrained: &Pretrained) -> Result<()> {
    let path = pretrained.folder().join(SETTINGS_FILE);
    let cuts = matches!(job, JobKind::Classify | JobKind::Embed);
    if cuts
        && path.exists()
        && read(&path)?.get("truncation_side").is_some_and(|side| side == "left")
    {
        return Err(ErrorKind::Model.error(format!(
            "{}: `truncation_side` is \"left\", and tealight cuts a long text only at its end. If \
             that will do, set it to \"right\" in a copy of the model",
            path.display()
        )));
    }
    Ok(())
}

/// Makes `transformers` cut texts where training did.
pub(in crate::jobs) fn save_max_length(folder: &Path, tokens: usize) -> Result<()> {
    let path = folder.join(SETTINGS_FILE);
    let mut settings = read(&path)?;
    settings.insert("model_max_length".into(), tokens.into());
    let failed = FileError::io("write", &path);
    write_atomically(&path, &failed, |file| {
        writeln!(file, "{:#}", Value::Object(settings)).map_err(&failed)
    })
}

fn read(path: &Path) -> Result<Map<String, Value>> {
    let text = read_text(path, SETTINGS_LIMIT_BYTES).map_err(FileError::io("read", path))?;
    serde_json::from_str(&text)
        .map_err(|cause| ErrorKind::File.error(format!("{}: {cause}", path.display())))
}
