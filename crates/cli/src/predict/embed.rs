//! Texts' vectors as JSON Lines.

use std::io::{Write, stdout};

use tealight::jobs::Embedder;
use tealight::{Error, Result};

use super::Arguments;
use super::encoder::on_hardware;

#[derive(clap::Args)]
pub struct EmbedFlags {
    /// Which of an embedding model's prompts goes before each text: query, document, or another that it has. Default: its default, or none
    #[arg(long, value_name = "NAME", help_heading = "Vectors")]
    pub prompt_name: Option<String>,
    /// Put this before each text instead
    #[arg(long, value_name = "TEXT", conflicts_with = "prompt_name", help_heading = "Vectors")]
    pub prompt: Option<String>,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let model = on_hardware!(arguments, Embedder::open(&arguments.model)?);
    let EmbedFlags { prompt_name, prompt } = &arguments.encoder.embed;
    let prompt =
        prompt.as_deref().map_or_else(|| model.config().prompt(prompt_name.as_deref()), Ok)?;
    arguments.for_each_batch(&[], 1, |rows| {
        let texts = Vec::from_iter(rows.iter().map(|row| &row.texts[0]));
        for (row, vector) in rows.iter().zip(model.embed_with_prompt(prompt, &texts)?) {
            // `json!` would widen the numbers, and print twice the digits.
            let vector = serde_json::to_string(&vector).map_err(Error::other)?;
            writeln!(stdout(), r#"{{"line":{},"vector":{vector}}}"#, row.line)?;
        }
        Ok(())
    })
}
