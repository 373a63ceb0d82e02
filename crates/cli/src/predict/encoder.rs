//! What predicting with any encoder shares: its flags, and its input in batches.

use std::io::{BufRead, BufReader, Read, Write, stderr, stdin};

use tealight::data::{Files, TextRow, TextRows};
use tealight::jobs::{ChatModel, JobKind};
use tealight::train::TrainError;
use tealight::{Bytes, Error, Result};

use super::{Arguments, LINE_LIMIT_BYTES, classify, embed, images, names_file, qa, tag};

/// A batch ends early once its texts are this large, so that long rows take no more memory.
const BATCH_LIMIT_BYTES: usize = 1 << 16;

#[derive(clap::Args)]
pub struct EncoderFlags {
    /// The second text of a pair. In a file's lines and on standard input, a tab comes before it
    #[arg(long, value_name = "TEXT", requires = "input", help_heading = "Texts")]
    pub pair: Option<String>,
    /// The file's column of the text, or two for pairs. Default: as in training, or found by its name
    #[arg(long, value_name = "NAME", num_args = 1..=2, requires = "input", help_heading = "Texts")]
    pub text_column: Vec<String>,
    /// Skip bad rows and pictures, and do not stop at the first
    #[arg(long, help_heading = "Files")]
    pub skip_bad_rows: bool,
    /// A table's column of paths. Default: the one that names pictures
    #[arg(long, value_name = "NAME", requires = "input", help_heading = "Pictures")]
    pub image_column: Option<String>,
    #[command(flatten)]
    pub embed: embed::EmbedFlags,
    #[command(flatten)]
    pub qa: qa::QaFlags,
}

/// Applies the flags about hardware to a job's model.
macro_rules! on_hardware {
    ($arguments:expr, $model:expr) => {{
        let arguments = $arguments;
        let precision =
            arguments.precision.unwrap_or(tealight::Precision::fastest_on(arguments.device));
        let model =
            $model.device(arguments.device).precision(precision).batch_size(arguments.batch_size);
        let model = arguments.memory.iter().fold(model, |model, budget| model.memory(budget));
        arguments.gpu_memory.iter().fold(model, |model, budget| model.gpu_memory(budget))
    }};
}
pub(super) use on_hardware;

impl Arguments {
    pub(super) fn run_encoder(&self, job: JobKind) -> Result<()> {
        match job {
            JobKind::Classify => classify::run(self),
            JobKind::Tag => tag::run(self),
            JobKind::Embed => embed::run(self),
            JobKind::Qa => qa::run(self),
            JobKind::Images => images::run(self),
            _ => Err(Error::other(format!("this tealight cannot predict for the job {job}"))),
        }
    }

    /// Refuses a flag that would silently have no effect.
    pub(super) fn refuse_unused(&self, job: JobKind) -> Result<()> {
        let (own, is_chat) = (&self.encoder, job == JobKind::Chat);
        let is_file = self.input().is_some_and(names_file);
        let is_text = self.input().is_some() && !is_file;
        let encodes_texts = !is_chat && job != JobKind::Images;
        // Each flag, whether it is given, and whether it has a use.
        let flags = [
            ("--system", self.system.is_some(), is_chat),
            ("--temperature", self.temperature.is_some(), is_chat),
            ("--top-p", self.top_p.is_some(), is_chat),
            ("--seed", self.seed != 0, is_chat),
            ("--max-new-tokens", self.max_new_tokens != ChatModel::MAX_NEW_TOKENS, is_chat),
            ("--json", self.json, is_chat),
            ("--base", self.base.is_some(), is_chat),
            ("--base-bits", self.base_bits.is_some(), is_chat),
            ("--encoding", self.encoding.is_some(), (is_chat && self.input().is_some()) || is_file),
            ("--pair", own.pair.is_some(), encodes_texts && is_text && job != JobKind::Tag),
            ("--text-column", !own.text_column.is_empty(), encodes_texts && is_file),
            ("--image-column", own.image_column.is_some(), job == JobKind::Images && is_file),
            ("--skip-bad-rows", own.skip_bad_rows, !is_chat),
            ("--prompt-name", own.embed.prompt_name.is_some(), job == JobKind::Embed),
            ("--prompt", own.embed.prompt.is_some(), job == JobKind::Embed),
            ("--context", own.qa.context.is_some(), job == JobKind::Qa),
            ("--no-answer-threshold", own.qa.no_answer_threshold.is_some(), job == JobKind::Qa),
        ];
        match flags.into_iter().find(|&(_, is_given, has_use)| is_given && !has_use) {
            Some((flag, ..)) => Err(Error::other(format!(
                "the job {job} has no use for {flag} with this input: leave it out"
            ))),
            None => Ok(()),
        }
    }

    /// Gives `receive` the rows of the text, the file or standard input, a batch at a time.
    pub(super) fn for_each_batch(
        &self,
        usual_columns: &[String],
        texts_per_row: usize,
        receive: impl FnMut(&[TextRow]) -> Result<()>,
    ) -> Result<()> {
        let mut batch = Batch { rows: Vec::new(), size: self.batch_size, bytes: 0, receive };
        let outcome = match self.input() {
            Some(path) if names_file(path) => {
                TextRows::new(Files::new([path]).encoding(self.encoding.as_deref()))
                    .columns(&self.encoder.text_column)
                    .usual_columns(usual_columns)
                    .texts_per_row(texts_per_row)
                    .skip_bad_rows(self.encoder.skip_bad_rows)
                    .read(|row| batch.push(row))
            }
            Some(text) => batch.push(self.only_row(text, texts_per_row)?),
            None => self.read_standard_input(texts_per_row, &mut batch),
        };
        // The rows before a bad one still get their results.
        batch.flush().and(outcome)
    }

    fn only_row(&self, text: &str, texts_per_row: usize) -> Result<TextRow> {
        let texts = Vec::from_iter(
            [text].into_iter().chain(self.encoder.pair.as_deref()).map(String::from),
        );
        match (texts.len(), texts_per_row) {
            _ if texts.iter().any(|text| text.trim().is_empty()) => Err("the text is empty".into()),
            (1, 2) => Err("this model takes two texts: give the second with --pair".into()),
            (2, 1) => Err("this model takes one text: leave --pair out".into()),
            _ => Ok(TextRow::new(1, texts)),
        }
    }

    /// A batch ends where no whole line waits, so that another program gets each answer at once.
    fn read_standard_input(
        &self,
        texts_per_row: usize,
        batch: &mut Batch<impl FnMut(&[TextRow]) -> Result<()>>,
    ) -> Result<()> {
        let mut input = BufReader::with_capacity(1 << 16, stdin().lock());
        for line in 1.. {
            if !input.buffer().contains(&b'\n') {
                batch.flush()?;
            }
            let refusal = |problem: &str| format!("standard input, line {line}: {problem}");
            let mut bytes = Vec::new();
            match input.by_ref().take(LINE_LIMIT_BYTES + 1).read_until(b'\n', &mut bytes)? as u64 {
                0 => break,
                1..=LINE_LIMIT_BYTES => {}
                _ => {
                    return Err(Error::other(refusal(
                        "it is over the limit of 1 MiB. Put each text on a line of its own",
                    )));
                }
            }
            let text = str::from_utf8(&bytes).map_err(|_| {
                Error::other(refusal(
                    "this is not UTF-8. Convert it, or give it as a file with --encoding",
                ))
            })?;
            let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
            match TextRow::parse(line, text, texts_per_row) {
                Ok(row) => batch.push(row)?,
                Err(_) if text.trim().is_empty() => {}
                Err(problem) if self.encoder.skip_bad_rows => warn(&refusal(&problem)),
                Err(problem) => return Err(Error::other(refusal(&problem))),
            }
        }
        Ok(())
    }
}

pub(super) fn warn(message: &str) {
    let _ = writeln!(stderr(), "tealight: warning: {message}");
}

struct Batch<F> {
    rows: Vec<TextRow>,
    size: usize,
    bytes: usize,
    receive: F,
}

impl<F: FnMut(&[TextRow]) -> Result<()>> Batch<F> {
    fn push(&mut self, row: TextRow) -> Result<()> {
        if self.bytes + bytes_of(&row) > BATCH_LIMIT_BYTES {
            self.flush()?;
        }
        self.bytes += bytes_of(&row);
        self.rows.push(row);
        if self.rows.len() >= self.size || self.bytes >= BATCH_LIMIT_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn flush(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.rows);
        self.bytes = 0;
        let Some(longest) = rows.iter().max_by_key(|row| bytes_of(row)) else { return Ok(()) };
        (self.receive)(&rows).map_err(|error| match error.downcast_ref() {
            Some(TrainError::DoesNotFit { .. }) => {
                let (line, size) = (longest.line, Bytes(bytes_of(longest)));
                error.kind().error(format!("line {line}, with {size} of text: {error}"))
            }
            _ => error,
        })
    }
}

fn bytes_of(row: &TextRow) -> usize {
    row.texts.iter().map(String::len).sum()
}
