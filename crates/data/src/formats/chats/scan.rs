//! Scans files, in any of the layouts, into stored examples.

use std::path::Path;

use super::Chats;
use super::source::Kind;
use super::writer::{FileTallies, Tally, Totals, Writer};
use crate::formats::{Scan, Scanner, impl_reader};
use crate::io::quoted;
use crate::{ChatFormat, DataError, Files, Result};

/// The options of [`Chats`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ChatsBuilder {
    max_length: usize,
    skip_bad_rows: bool,
}

impl Default for ChatsBuilder {
    fn default() -> Self {
        Self { max_length: 2048, skip_bad_rows: false }
    }
}

impl_reader!(Chats, ChatsBuilder);

impl ChatsBuilder {
    /// The most tokens that the model is given at once. An answer that ends later is left out and
    /// counted, and a longer text goes in pieces. Default: 2,048.
    pub fn max_length(self, max_length: usize) -> Self {
        Self { max_length, ..self }
    }

    /// Scans a file, or several [`Files`], into the ids of `format`.
    pub fn open(&self, files: impl Into<Files>, format: &ChatFormat) -> Result<Chats> {
        let (files, max_length) = (files.into(), self.max_length);
        let least = format.tokenizer().leading_ids().len() + 1;
        if max_length < least {
            let problem = format!("is {max_length}, but must be at least {least}");
            return Err(DataError::bad_option("max length", problem));
        }
        let kinds = Kind::of_each(&files)?;
        let settings = format.fingerprint().text("chats 2").number(max_length as u64).json(&kinds);
        let (scan, totals) = Scan::run(&[&files], Some(settings), self.skip_bad_rows, |scanner| {
            self.scan(&files, &kinds, format, scanner)
        })?;
        let is_running_text = kinds.iter().all(|&kind| kind == Kind::PLAIN_TEXT);
        Ok(Chats::new(scan, format.tokenizer(), totals, is_running_text))
    }

    fn scan(
        &self,
        files: &Files,
        kinds: &[Kind],
        format: &ChatFormat,
        scanner: &mut Scanner,
    ) -> Result<Totals> {
        let renderer = format.renderer();
        let mut writer = Writer::new(format, &renderer, self.max_length);
        for (input, &kind) in files.inputs.iter().zip(kinds) {
            match kind {
                Kind::PLAIN_TEXT => writer.write_text(input, scanner)?,
                _ => kind.walk(input, scanner, &mut |line, row, scanner| {
                    writer.write_row(line, row, scanner)
                })?,
            }
            self.warn(&input.path, std::mem::take(&mut writer.tallies), scanner);
        }
        if scanner.records.len() == 0 && writer.totals.too_long > 0 {
            let advice = match writer.totals.needed_lengths {
                None => "Shorten the rows".into(),
                Some((least, _)) if writer.totals.has_unmeasured => {
                    format!("With --max-length {least} the shortest would")
                }
                Some((least, most)) => format!(
                    "With --max-length {least} the shortest would, and with --max-length {most} \
                     each row's first answer would"
                ),
            };
            let limit = self.max_length;
            return Err(files.unusable(format!(
                "no row's answer ends within the limit of {limit} tokens. {advice}"
            )));
        }
        if format.has_system() && !writer.totals.has_answers {
            let warning = "has only text, so the system prompt is not used".into();
            scanner.warn(&files.inputs[0].path, warning);
        }
        Ok(writer.totals)
    }

    fn warn(&self, path: &Path, tallies: FileTallies, scanner: &mut Scanner) {
        let (limit, token) = (self.max_length, quoted(tallies.first_spelt.unwrap_or_default()));
        let warnings = [
            (
                tallies.too_long,
                format!("are left out, as no answer ends within {limit} tokens (--max-length)"),
            ),
            (
                tallies.shortened,
                format!("lose their last answers, which end after {limit} tokens (--max-length)"),
            ),
            (
                tallies.spelling,
                format!("spell a special token such as {token}, which stays text in a message"),
            ),
        ];
        for (Tally { rows, first_line }, what) in warnings {
            if rows > 0 {
                scanner.warn(
                    path,
                    format!("has rows that {what}: {rows}. The first is at line {first_line}"),
                );
            }
        }
    }
}
