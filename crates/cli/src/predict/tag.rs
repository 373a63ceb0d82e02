//! A tagger's spans as JSON Lines, which `train tag` reads too.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write, stdout};
use std::path::Path;

use serde_json::Value;
use tealight::data::TextRow;
use tealight::jobs::{Span, Tagger};
use tealight::{Error, Result};

use super::Arguments;
use super::encoder::on_hardware;

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let file = arguments.input().filter(|_| arguments.encoder.text_column.is_empty());
    if let Some(path) = file.filter(|path| holds_words(Path::new(path))) {
        return Err(Error::other(format!(
            "{path} holds texts that are split into words, and `predict` takes whole texts. Give \
             one on each line, or in a column `text`. To score the model on this file, run \
             `tealight train tag --model {} --validation {path} --steps 0`",
            arguments.model.display()
        )));
    }
    let model = on_hardware!(arguments, Tagger::open(&arguments.model)?);
    arguments.for_each_batch(&[], 1, |rows| {
        let mut out = BufWriter::new(stdout().lock());
        model.tag_each(rows.iter().map(|row| &row.texts[0]), |index, spans| {
            Ok(write(&mut out, &rows[index], spans)?)
        })?;
        Ok(out.flush()?)
    })
}

/// Whether a file starts as CoNLL does, or with a row that has a list of words and no text.
fn holds_words(path: &Path) -> bool {
    let mut start = Vec::new();
    // A pipe can be read only once. The reader reports a file that does not open.
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(1 << 16).read_to_end(&mut start));
    }
    let start = String::from_utf8_lossy(&start);
    let lines = Vec::from_iter(start.lines().filter(|line| !line.trim().is_empty()).take(20));
    let row: Option<Value> = lines.first().and_then(|line| serde_json::from_str(line).ok());
    let is_tag = |tag: &str| {
        tag == "O"
            || matches!(tag.as_bytes(), [b'B' | b'I' | b'E' | b'S' | b'L' | b'U', b'-', _, ..])
    };
    let is_tagged = |line: &&str| line.split_whitespace().skip(1).last().is_some_and(is_tag);
    path.extension().is_some_and(|ending| ending == "conll" || ending == "conllu")
        || (lines.len() > 2 && lines.iter().all(is_tagged))
        || row.is_some_and(|row| {
            row["text"].is_null() && (row["tokens"].is_array() || row["words"].is_array())
        })
}

/// Written by hand, since a tree of JSON would take many times the text's memory.
fn write(out: &mut impl Write, row: &TextRow, spans: impl Iterator<Item = Span>) -> io::Result<()> {
    write!(out, r#"{{"line":{},"text":"#, row.line)?;
    serde_json::to_writer(&mut *out, &row.texts[0])?;
    write!(out, r#","spans":["#)?;
    for (index, Span { label, text, characters, score, .. }) in spans.enumerate() {
        let comma = if index == 0 { "" } else { "," };
        write!(out, r#"{comma}{{"start":{},"end":{},"label":"#, characters.start, characters.end)?;
        serde_json::to_writer(&mut *out, &label)?;
        write!(out, r#","text":"#)?;
        serde_json::to_writer(&mut *out, &text)?;
        write!(out, r#","score":{score:.4}}}"#)?;
    }
    writeln!(out, "]}}")
}
