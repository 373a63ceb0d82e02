//! Answers to questions as JSON Lines.

use std::io::{Write, stdout};
use std::path::Path;

use serde_json::json;
use tealight::data::{Files, Squad};
use tealight::jobs::QaModel;
use tealight::models::Answer;
use tealight::{Error, Result};

use super::encoder::on_hardware;
use super::{Arguments, names_file};

#[derive(clap::Args)]
pub struct QaFlags {
    /// The text that holds the answers. Without it, a tab comes before it on each line of standard input
    #[arg(long, value_name = "TEXT", help_heading = "Questions")]
    pub context: Option<String>,
    /// Give no answer where that scores this much above the best span. Default: the model's
    #[arg(long, value_name = "X", allow_negative_numbers = true, help_heading = "Questions")]
    pub no_answer_threshold: Option<f32>,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let QaFlags { context, no_answer_threshold } = &arguments.encoder.qa;
    if let Some(path) = context.as_ref().filter(|context| Path::new(context).is_file()) {
        return Err(Error::other(format!(
            "--context takes the text itself, and {path} is a file. Give --context \"$(cat {path})\", \
             or a file of questions with their contexts as the input"
        )));
    }
    let file = arguments.input().filter(|input| names_file(input));
    if arguments.input().is_some() && file.is_none() && context.is_none() {
        return Err("a question needs the text that holds its answer: give --context".into());
    }
    if context.is_none() && !arguments.encoder.text_column.is_empty() {
        return Err(
            "the columns must be called question and context: leave --text-column out".into()
        );
    }
    let model = on_hardware!(arguments, QaModel::open(&arguments.model)?);
    let model = no_answer_threshold.iter().copied().fold(model, QaModel::no_answer_threshold);
    if let (Some(path), None) = (file, context) {
        let reader = Squad::builder().skip_bad_rows(arguments.encoder.skip_bad_rows);
        let questions =
            reader.open_unanswered(Files::new([path]).encoding(arguments.encoding.as_deref()))?;
        return model.answer_each(&questions, |question, answer| {
            write(&format!(r#""id":{}"#, json!(question.id())), question.context(), &answer)
        });
    }
    let texts_per_row = if context.is_some() { 1 } else { 2 };
    arguments.for_each_batch(&["question".into()], texts_per_row, |rows| {
        rows.iter().try_for_each(|row| {
            let context = context.as_ref().unwrap_or(&row.texts[texts_per_row - 1]);
            let answer = model.answer(&row.texts[0], context)?;
            write(&format!(r#""line":{}"#, row.line), context, &answer)
        })
    })
}

/// `origin` is the first entry, which says what question this is.
fn write(origin: &str, context: &str, answer: &Answer) -> Result<()> {
    let [start, end] =
        [answer.bytes.start, answer.bytes.end].map(|byte| context[..byte].chars().count());
    let (text, score) = (json!(answer.text), json!((f64::from(answer.score) * 1e4).round() / 1e4));
    Ok(writeln!(
        stdout(),
        r#"{{{origin},"answer":{text},"start":{start},"end":{end},"score":{score}}}"#
    )?)
}
