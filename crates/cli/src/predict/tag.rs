//! A tagger's spans as JSON Lines, which `train tag` reads too.

use std::io::{Write, stdout};

use serde_json::json;
use tealight::Result;
use tealight::jobs::{Span, Tagger};

use super::Arguments;
use super::encoder::on_hardware;

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let model = on_hardware!(arguments, Tagger::open(&arguments.model)?);
    arguments.for_each_batch(&[], 1, |rows| {
        let mut lines = String::new();
        for (row, spans) in rows.iter().zip(model.tag(rows.iter().map(|row| &row.untrimmed))?) {
            let spans = Vec::from_iter(spans.iter().map(object)).join(",");
            let (line, text) = (row.line, json!(row.untrimmed));
            lines += &format!("{{\"line\":{line},\"text\":{text},\"spans\":[{spans}]}}\n");
        }
        Ok(stdout().write_all(lines.as_bytes())?)
    })
}

/// Written by hand, since `serde_json` would sort the keys.
fn object(Span { label, text, characters, score, .. }: &Span) -> String {
    let (start, end, label, text) = (characters.start, characters.end, json!(label), json!(text));
    format!(r#"{{"start":{start},"end":{end},"label":{label},"text":{text},"score":{score:.4}}}"#)
}
