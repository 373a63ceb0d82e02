//! A file of prompts for a model to answer.

use super::layout::Content;
use super::source::{Fault, Kind};
use crate::formats::{Scan, Scanner, impl_reader};
use crate::io::{InputFile, LineReader, record_words};
use crate::tokenizers::chat::message::{ASSISTANT, SYSTEM};
use crate::tokenizers::chat::{Conversation, Renderer};
use crate::{ChatFormat, DataError, Files, Message, Result};

/// Prompts as ids, kept on disk: one for each line of plain text, or for each row
/// of the files that [`Chats`](super::Chats) reads. A row's last answer is left out, if it has one.
/// A blank line has no ids.
#[derive(Clone)]
pub struct Prompts {
    scan: Scan,
}

impl Prompts {
    /// Scans with the default options.
    pub fn open(files: impl Into<Files>, format: &ChatFormat) -> Result<Self> {
        Self::builder().open(files, format)
    }

    /// The number of prompts.
    pub fn len(&self) -> usize {
        self.scan.records.len()
    }

    /// Always `false`: files without a prompt are refused.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Reads one prompt's ids.
    pub fn get(&self, index: usize) -> Result<Vec<u32>> {
        if index >= self.len() {
            return Err(DataError::shape(format!(
                "there is no prompt {index} among {}",
                self.len()
            )));
        }
        Ok(record_words(&self.scan.records.get(index)?).collect())
    }

    /// Reads the prompts in their order.
    pub fn iter(&self) -> impl Iterator<Item = Result<Vec<u32>>> {
        (0..self.len()).map(|index| self.get(index))
    }
}

impl_reader!(Prompts, PromptsBuilder);

/// The options of [`Prompts`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PromptsBuilder {
    is_continuation: bool,
    max_length: Option<usize>,
    skip_bad_rows: bool,
}

impl PromptsBuilder {
    /// Whether a line of plain text is a text to continue, and not a user's message. Default: only
    /// if the model has no template.
    pub fn continuation(self, is_continuation: bool) -> Self {
        Self { is_continuation, ..self }
    }

    /// The most tokens in a prompt. A longer one is a bad row. Default: no limit.
    pub fn max_length(self, tokens: usize) -> Self {
        Self { max_length: Some(tokens), ..self }
    }

    /// Scans a file, or several [`Files`], into the ids of `format`.
    pub fn open(&self, files: impl Into<Files>, format: &ChatFormat) -> Result<Prompts> {
        let files = files.into();
        let kinds = Kind::of_each(&files)?;
        let settings = format.fingerprint().text("prompts 2").json(&(
            &kinds,
            self.is_continuation,
            self.max_length,
        ));
        let (scan, ()) = Scan::run(&[&files], Some(settings), self.skip_bad_rows, |scanner| {
            let writer = PromptWriter {
                format,
                renderer: format.renderer(),
                max_length: self.max_length.unwrap_or(usize::MAX),
            };
            files.inputs.iter().zip(&kinds).try_for_each(|(input, &kind)| match kind {
                Kind::PLAIN_TEXT => self.scan_lines(input, &writer, scanner),
                _ => kind.walk(input, scanner, &mut |_, row, scanner| {
                    writer.write(row.content, scanner)
                }),
            })
        })?;
        Ok(Prompts { scan })
    }

    fn scan_lines(
        &self,
        input: &InputFile,
        writer: &PromptWriter,
        scanner: &mut Scanner,
    ) -> Result<()> {
        let (mut lines, mut blanks, mut has_text) = (LineReader::open(input)?, 0, false);
        while lines.advance()? {
            // Blank lines wait for the first text, so that a file of nothing else has no prompts.
            let is_blank = lines.text().trim().is_empty();
            (blanks, has_text) = (blanks + usize::from(is_blank), has_text || !is_blank);
            if has_text {
                (0..std::mem::take(&mut blanks)).try_for_each(|_| scanner.records.push(&[], 0))?;
            }
            let content = match lines.text() {
                _ if is_blank => continue,
                text if self.is_continuation => Content::Text(text.into()),
                text => Content::Completion(text.into(), None),
            };
            writer
                .write(content, scanner)
                .or_else(|fault| fault.report(input, lines.number, scanner))?;
        }
        Ok(())
    }
}

struct PromptWriter<'a> {
    format: &'a ChatFormat,
    /// An error here matters only to a row that needs the template.
    renderer: Result<Renderer<'a>>,
    max_length: usize,
}

impl PromptWriter<'_> {
    fn write(&self, content: Content, scanner: &mut Scanner) -> Result<(), Fault> {
        let ids = match content {
            Content::Text(text) if text.trim().is_empty() => {
                return Err(Fault::Row("`text` is empty".into()));
            }
            Content::Completion(prompt, _) if !self.format.is_plain() => {
                self.render(Conversation { messages: vec![Message::user(prompt)], tools: None })?
            }
            Content::Completion(text, _) | Content::Text(text) => {
                self.format.continuation(&text).map_err(Fault::of_row)?
            }
            Content::Conversation(conversation) => self.render(conversation)?,
        };
        if ids.len() > self.max_length {
            return Err(self.too_long());
        }
        let record = Vec::from_iter(ids.iter().flat_map(|id| id.to_le_bytes()));
        Ok(scanner.records.push(&record, ids.len())?)
    }

    fn too_long(&self) -> Fault {
        Fault::Row(format!("the prompt is longer than the limit of {} tokens", self.max_length))
    }

    fn render(&self, mut conversation: Conversation) -> Result<Vec<u32>, Fault> {
        let renderer = self.renderer.as_ref().map_err(Clone::clone)?;
        conversation.messages.pop_if(|last| last.role == ASSISTANT);
        if conversation.messages.iter().all(|message| message.role == SYSTEM) {
            return Err(Fault::Row("the row has no message to answer".into()));
        }
        if self.format.first_overlong(&conversation.messages, self.max_length)?.is_some() {
            return Err(self.too_long());
        }
        renderer.prepare(&mut conversation).map_err(Fault::of_row)?;
        renderer.prompt(&conversation, conversation.messages.len()).map_err(Fault::of_row)
    }
}
