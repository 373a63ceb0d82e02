//! The JSON files that go with a saved model.

use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tealight_sys::write_atomically;

use super::encoding::decode;
use super::quoted;
use crate::{DataError, Files, Result};

/// Room for a vocabulary of tens of millions of words.
const LIMIT_BYTES: usize = 1 << 30;

/// Writes `value` atomically, so that a crash leaves either the old file or the new one.
pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let failed = |cause| DataError::io("write", path, cause);
    write_atomically(path, failed, |file| {
        // Streamed: a large vocabulary's text would not fit beside a model that fills the budget.
        let mut output = BufWriter::new(file);
        serde_json::to_writer_pretty(&mut output, value).map_err(|cause| failed(cause.into()))?;
        output.write_all(b"\n").and_then(|()| output.flush()).map_err(failed)
    })
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    tealight_sys::read_text(path, LIMIT_BYTES).map_err(|cause| DataError::io("read", path, cause))
}

/// Reads a file that should hold `what`, such as "a tokenizer".
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path, what: &str) -> Result<T> {
    parse(&read_text(path)?, path, what)
}

/// As [`read_json`], without holding the file's text in memory.
pub(crate) fn stream_json<T: DeserializeOwned>(path: &Path, what: &str) -> Result<T> {
    const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
    let mut text = decode(&Files::from(path).inputs[0])?.reader;
    if text.fill_buf().is_ok_and(|start| start.starts_with(BYTE_ORDER_MARK)) {
        text.consume(BYTE_ORDER_MARK.len());
    }
    let parsed = serde_json::from_reader(BufReader::new(text.take(LIMIT_BYTES as u64)));
    parsed.map_err(|cause| unreadable(path, what, &cause))
}

/// Parses one of tealight's own formats, whose `format` field is `name`, a hyphen and a version up
/// to `newest`. That field is checked first, because a later version may differ in everything else.
pub(crate) fn parse_versioned_json<T: DeserializeOwned>(
    text: &str,
    path: &Path,
    what: &str,
    name: &str,
    newest: u32,
) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        format: String,
    }
    let Header { format } = parse(text, path, what)?;
    let is_known = |version: &str| version.parse().is_ok_and(|it| (1..=newest).contains(&it));
    let problem = match format.rsplit_once('-') {
        Some((found, version)) if found == name && is_known(version) => {
            return parse(text, path, what);
        }
        Some((found, version)) if found == name => format!(
            "it has format version {version}, and this version of tealight reads up to {newest}. \
             Upgrade tealight"
        ),
        _ => format!("this is not {what}: its format is {}", quoted(&format)),
    };
    Err(DataError::bad_file(path, problem))
}

fn parse<T: DeserializeOwned>(text: &str, path: &Path, what: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| unreadable(path, what, &cause))
}

fn unreadable(path: &Path, what: &str, cause: &serde_json::Error) -> DataError {
    let problem = format!("this is not {what} that this version of tealight reads: {cause}");
    DataError::bad_file(path, problem)
}
