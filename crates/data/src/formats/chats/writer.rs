//! Turns rows into stored examples, and counts what became of them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::document::Document;
use super::layout::{Content, PREFERENCE, Row};
use super::record::Record;
use super::source::Fault;
use crate::formats::Scanner;
use crate::io::{InputFile, LineReader, quoted};
use crate::tokenizers::chat::message::ASSISTANT;
use crate::tokenizers::chat::{Conversation, Renderer, Turn};
use crate::{ChatFormat, Message, Result};

/// Blank lines wait for the next text, but only this much of them.
const MOST_HELD_BYTES: usize = 64 << 10;
const MOST_IGNORED_KEYS: usize = 16;

/// How many rows something happened to in one file, and the line of the first.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub rows: usize,
    pub first_line: u64,
}

impl Tally {
    fn add(&mut self, line: u64) {
        *self = Self {
            rows: self.rows + 1,
            first_line: if self.rows == 0 { line } else { self.first_line },
        };
    }
}

#[derive(Default)]
pub(super) struct FileTallies<'a> {
    pub too_long: Tally,
    /// Rows whose first answers fit, but not all.
    pub shortened: Tally,
    pub spelling: Tally,
    pub first_spelt: Option<&'a str>,
}

/// What the reader needs of a scan, beside its records.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Totals {
    /// The layouts' names.
    pub layouts: Vec<String>,
    pub too_long: usize,
    /// The least and the greatest limit that one of the rows that were too long needs.
    pub needed_lengths: Option<(usize, usize)>,
    /// Whether a row was so far past the limit that it was not measured.
    pub has_unmeasured: bool,
    pub ignored_keys: BTreeSet<String>,
    pub has_answers: bool,
    pub largest_id: Option<u32>,
    pub special_ids: BTreeSet<u32>,
}

pub(super) struct Writer<'a> {
    pub totals: Totals,
    pub tallies: FileTallies<'a>,
    format: &'a ChatFormat,
    /// An error here matters only to a row that needs the template.
    renderer: &'a Result<Renderer<'a>>,
    max_length: usize,
}

impl<'a> Writer<'a> {
    pub fn new(
        format: &'a ChatFormat,
        renderer: &'a Result<Renderer<'a>>,
        max_length: usize,
    ) -> Self {
        Self {
            totals: Totals::default(),
            tallies: FileTallies::default(),
            format,
            renderer,
            max_length,
        }
    }

    pub fn write_row(&mut self, line: u64, row: Row, scanner: &mut Scanner) -> Result<(), Fault> {
        if row.is_preference {
            return Err(Fault::Row(PREFERENCE.into()));
        }
        let no_answer = || {
            let others = if row.unread.0.is_empty() {
                String::new()
            } else {
                format!(", and also has {}", row.unread.names())
            };
            Fault::Row(format!(
                "the row has no answer. It was read as {}{others}",
                row.layout.name()
            ))
        };
        match row.content {
            // A text that was cut into rows has one for each blank line.
            Content::Text(text) if text.trim().is_empty() => {}
            Content::Text(text) => {
                let mut document = Document::new(self.format, self.max_length, false);
                let mut store = |record: &Record| self.store(record, scanner);
                document.push(&text, &mut store)?;
                document.finish(&mut store)?;
            }
            Content::Completion(prompt, answer) => {
                let answer = answer.filter(|it| !it.trim().is_empty()).ok_or_else(no_answer)?;
                if self.format.is_plain() {
                    let turn = self.continuation(&prompt, &answer);
                    self.write_turns(line, [turn], false, scanner)?;
                } else {
                    let messages = vec![Message::user(prompt), Message::assistant(answer)];
                    self.write_conversation(line, Conversation { messages, tools: None }, scanner)?;
                }
            }
            Content::Conversation(mut conversation) => {
                // A greeting before anyone has spoken answers nothing.
                let greetings =
                    conversation.messages.iter_mut().take_while(|it| it.role == ASSISTANT);
                greetings.for_each(|greeting| greeting.is_answer = false);
                let mut answers = conversation.messages.iter().filter(|it| it.is_answer).peekable();
                answers.peek().ok_or_else(no_answer)?;
                if answers
                    .any(|it| it.content().trim().is_empty() && it.field("tool_calls").is_none())
                {
                    return Err(Fault::Row("the row has an empty answer".into()));
                }
                self.write_conversation(line, conversation, scanner)?;
            }
        }
        row.unread.0.iter().for_each(|(key, _)| self.note_ignored(key));
        self.note_layout(row.layout.name());
        Ok(())
    }

    /// Writes a whole file as one document, without the blank lines at its ends.
    pub fn write_text(&mut self, input: &InputFile, scanner: &mut Scanner) -> Result<()> {
        self.note_layout("plain text");
        let mut document = Document::new(self.format, self.max_length, true);
        let mut store = |record: &Record| self.store(record, scanner);
        let (mut lines, mut held, mut has_text) = (LineReader::open(input)?, String::new(), false);
        while lines.advance_in_pieces()? {
            let is_blank = lines.text().trim().is_empty();
            has_text |= !is_blank;
            if has_text {
                held += lines.text();
                if !is_blank || held.len() > MOST_HELD_BYTES {
                    document.push(&std::mem::take(&mut held), &mut store)?;
                }
                held.extend(lines.ends_line.then_some('\n'));
            }
        }
        if has_text { document.finish(&mut store) } else { Ok(()) }
    }

    fn write_conversation(
        &mut self,
        line: u64,
        mut conversation: Conversation,
        scanner: &mut Scanner,
    ) -> Result<(), Fault> {
        let renderer = self.renderer.as_ref().map_err(Clone::clone)?;
        let overlong = self.format.first_overlong(&conversation.messages, self.max_length)?;
        let loses_answers = overlong.is_some_and(|first| {
            conversation.messages.split_off(first).iter().any(|message| message.is_answer)
        });
        let spelt = renderer.prepare(&mut conversation).map_err(Fault::of_row)?;
        let answers = (0..conversation.messages.len())
            .filter(|&index| conversation.messages[index].is_answer);
        let turns = answers.map(|index| renderer.turn(&conversation, index).map_err(Fault::of_row));
        self.write_turns(line, turns, loses_answers, scanner)?;
        for (key, _) in conversation.messages.iter().flat_map(|message| &message.fields) {
            if !renderer.reads(key) {
                self.note_ignored(key);
            }
        }
        if let Some(token) = spelt {
            self.tallies.spelling.add(line);
            self.tallies.first_spelt.get_or_insert(token);
        }
        Ok(())
    }

    fn continuation(&self, prompt: &str, answer: &str) -> Result<Turn, Fault> {
        let end = self.format.end_of_text()?;
        let mut ids = self.format.continuation(prompt).map_err(Fault::of_row)?;
        let (answer_start, encoder) = (ids.len(), self.format.tokenizer().encoder(false));
        ids.extend(encoder.ids(&[prompt, answer].concat(), prompt.len()).map_err(Fault::of_row)?);
        ids.extend((ids[answer_start..].last() != Some(&end)).then_some(end));
        Ok(Turn { ids, answer_start })
    }

    /// Answers share an example as long as each one's prompt continues the ids before it.
    /// `loses_answers` says that later ones are far past the limit.
    fn write_turns(
        &mut self,
        line: u64,
        turns: impl IntoIterator<Item = Result<Turn, Fault>>,
        loses_answers: bool,
        scanner: &mut Scanner,
    ) -> Result<(), Fault> {
        let (mut records, mut needed) = (Vec::<Record>::new(), None);
        for turn in turns {
            let Turn { ids, answer_start } = turn?;
            if ids.len() - 1 > self.max_length {
                needed = Some(ids.len() - 1);
                break;
            }
            let span = answer_start..ids.len();
            match records.last_mut().filter(|last| ids[..answer_start].starts_with(&last.ids)) {
                Some(last) => {
                    last.ids = ids;
                    last.trained.push(span);
                }
                None => {
                    let starts_row = records.is_empty();
                    records.push(Record {
                        ids,
                        trained: vec![span],
                        starts_row,
                        has_answers: true,
                    });
                }
            }
        }
        match needed {
            Some(length) if records.is_empty() => {
                self.tallies.too_long.add(line);
                let (least, most) = self.totals.needed_lengths.unwrap_or((length, length));
                self.totals.needed_lengths = Some((least.min(length), most.max(length)));
                self.totals.too_long += 1;
            }
            Some(_) => self.tallies.shortened.add(line),
            None if loses_answers && records.is_empty() => {
                self.tallies.too_long.add(line);
                self.totals.has_unmeasured = true;
                self.totals.too_long += 1;
            }
            None if loses_answers => self.tallies.shortened.add(line),
            None => {}
        }
        Ok(records.iter().try_for_each(|record| self.store(record, scanner))?)
    }

    fn store(&mut self, record: &Record, scanner: &mut Scanner) -> Result<()> {
        let (totals, tokenizer) = (&mut self.totals, self.format.tokenizer());
        totals.has_answers |= record.has_answers;
        totals.largest_id = totals.largest_id.max(record.ids.iter().copied().max());
        totals.special_ids.extend(record.ids.iter().filter(|&&id| tokenizer.is_special(id)));
        scanner.records.push(&record.to_bytes(), record.len())
    }

    fn note_ignored(&mut self, key: &str) {
        if !key.trim().is_empty() && self.totals.ignored_keys.len() < MOST_IGNORED_KEYS {
            self.totals.ignored_keys.insert(quoted(key));
        }
    }

    fn note_layout(&mut self, name: &str) {
        if !self.totals.layouts.iter().any(|known| known == name) {
            self.totals.layouts.push(name.into());
        }
    }
}
