//! Finds the pairs in a tab-separated file, or in two parallel files.

use std::cell::OnceCell;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::PairColumns;
use super::columns::check_first_two;
use super::quoting::is_quoted;
use super::rows::TsvReader;
use crate::error::check_not_zero;
use crate::formats::Scanner;
use crate::io::{normal_form, quoted};
use crate::{DataError, Files, Result};

/// A title above the pairs has at most this many lines.
const TITLE_LINES: u64 = 5;

/// Receives a source and its target, in their normal form unless the reader is verbatim.
pub(super) type PairVisitor<'a> = dyn FnMut(&str, &str, &mut Scanner) -> Result<()> + 'a;

/// How to find the pairs. `None` is each option's default.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(super) struct PairOptions {
    /// The number of pairs to read from the start.
    pub samples: Option<usize>,
    pub columns: Option<PairColumns>,
    pub quoted: Option<bool>,
}

/// How the pairs were read, to show the user.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PairLayout {
    /// `None` for parallel files.
    columns: Option<PairColumns>,
    is_quoted: bool,
    first_pair: String,
}

impl PairLayout {
    pub fn describe(&self, pairs: usize, vocabulary: &str) -> String {
        let origin = self.columns.map_or("parallel files".to_owned(), |columns| {
            format!("columns {} and {}", columns.source, columns.target)
        });
        let quoting = if self.is_quoted { ", without their quoting" } else { "" };
        let first = &self.first_pair;
        format!(
            "data: {pairs} pairs from {origin}{quoting}\nvocabulary: {vocabulary}\nfirst pair: {first}"
        )
    }
}

pub(super) struct PairReader<'a> {
    /// The files of the sources, and then those of the targets unless each row holds both.
    files: &'a [&'a Files],
    options: PairOptions,
    /// Whether each file of each list is quoted. Detecting this takes a pass, so it is done once.
    quoted: OnceCell<Vec<Vec<bool>>>,
    is_verbatim: bool,
}

impl<'a> PairReader<'a> {
    /// A reader of one list of files, or of two parallel ones.
    pub fn new(files: &'a [&'a Files], options: PairOptions) -> Result<Self> {
        if let [sources, targets] = files {
            sources.check_matches(targets)?;
            if options.columns.is_some() {
                let problem = "parallel files have none, since each line is one sentence";
                return Err(DataError::bad_option("columns", problem));
            }
        }
        options.columns.map(PairColumns::checked).transpose()?;
        check_not_zero("samples", options.samples)?;
        Ok(Self { files, options, quoted: OnceCell::new(), is_verbatim: false })
    }

    /// Gives the lines of parallel files as they are, for a tokenizer that has its own normal form.
    pub fn verbatim(self) -> Self {
        Self { is_verbatim: true, ..self }
    }

    /// The file that a warning about all the pairs names.
    pub fn path(&self) -> &'a Path {
        &self.files[0].inputs[0].path
    }

    /// Visits the pairs, and warns of those with one blank side in parallel files.
    pub fn read(&self, scanner: &mut Scanner, visit: &mut PairVisitor) -> Result<PairLayout> {
        let (quoted, wanted) = (self.quoted()?, self.options.samples.unwrap_or(usize::MAX));
        let rows = |side: usize, index: usize| {
            TsvReader::open(&self.files[side].inputs[index], quoted[side][index])
        };
        let columns =
            self.has_columns().then(|| self.options.columns.unwrap_or(PairColumns::FIRST_TWO));
        let is_verbatim = self.is_verbatim;
        let mut pass =
            PairPass { scanner, visit, is_verbatim, wanted, half_blank: 0, first_pair: None };
        for index in 0..self.files[0].inputs.len() {
            let Some(columns) = columns else {
                pass.read_parallel(rows(0, index)?, rows(1, index)?)?;
                continue;
            };
            if self.options.columns.is_none() {
                check_first_two(rows(0, index)?)?;
            }
            pass.read_tabbed(rows(0, index)?, columns)?;
        }
        let PairPass { half_blank, first_pair, .. } = pass;
        if let count @ 1.. = half_blank {
            scanner.warn(self.path(), format!("has pairs with one side blank; dropped: {count}"));
        }
        let is_quoted = quoted.iter().flatten().any(|&is_quoted| is_quoted);
        Ok(PairLayout { columns, is_quoted, first_pair: first_pair.unwrap_or_default() })
    }

    /// Calls `check` with each side's index and name. A failure names that side's file.
    pub fn check_sides(&self, check: impl Fn(usize, &str) -> Result<(), String>) -> Result<()> {
        ["source", "target"].into_iter().enumerate().try_for_each(|(side, name)| {
            let files = self.files.get(side).unwrap_or(&self.files[0]);
            check(side, name).map_err(|problem| files.unusable(problem))
        })
    }

    fn has_columns(&self) -> bool {
        self.files.len() == 1
    }

    fn quoted(&self) -> Result<&[Vec<bool>]> {
        if let Some(quoted) = self.quoted.get() {
            return Ok(quoted);
        }
        let of_list = |files: &&Files| {
            let find = |input| is_quoted(input, self.has_columns());
            let of_file = |input| self.options.quoted.map_or_else(|| find(input), Ok);
            files.inputs.iter().map(of_file).collect()
        };
        let quoted = self.files.iter().map(of_list).collect::<Result<_>>()?;
        Ok(self.quoted.get_or_init(|| quoted))
    }

    /// Warns of the pairs that were dropped for exceeding a `limit`, such as "60 characters".
    pub fn report_too_long(&self, count: usize, limit: &str, scanner: &mut Scanner) -> Result<()> {
        if count > 0 && scanner.records.len() == 0 {
            let problem = format!("every pair is longer than {limit}. Raise the max length");
            return Err(self.files[0].unusable(problem));
        }
        if count > 0 {
            scanner.warn(self.path(), format!("has pairs over {limit} long; dropped: {count}"));
        }
        Ok(())
    }
}

struct PairPass<'a, 'b, 'c> {
    scanner: &'a mut Scanner<'b>,
    visit: &'a mut PairVisitor<'c>,
    is_verbatim: bool,
    wanted: usize,
    half_blank: usize,
    first_pair: Option<String>,
}

impl PairPass<'_, '_, '_> {
    fn read_tabbed(&mut self, mut lines: TsvReader, columns: PairColumns) -> Result<()> {
        // Lines that are a title if an empty line follows them, and bad rows if not.
        let (mut title, mut started) = (Vec::new(), false);
        while self.wanted > 0 && lines.advance()? {
            if lines.text().trim().is_empty() {
                if let count @ 1.. = std::mem::take(&mut title).len() {
                    let warning =
                        format!("has a title above its pairs; lines passed over: {count}");
                    self.scanner.warn(lines.path(), warning);
                    started = true;
                }
                continue;
            }
            match columns.of(lines.text()) {
                Err(problem) if !started && lines.number <= TITLE_LINES => {
                    title.push((lines.number, problem));
                }
                pair => {
                    started = true;
                    self.reject_all(&lines, &mut title)?;
                    match pair {
                        Ok((source, target)) => self.emit(source, target)?,
                        Err(problem) => self.scanner.reject(lines.path(), lines.number, problem)?,
                    }
                }
            }
        }
        self.reject_all(&lines, &mut title)
    }

    /// Both files always advance together, so that a blank line cannot misalign them. They are read
    /// to the end even for a few samples, since a lost line shows only in their lengths.
    fn read_parallel(&mut self, mut sources: TsvReader, mut targets: TsvReader) -> Result<()> {
        loop {
            match (sources.advance()?, targets.advance()?) {
                (false, false) => break,
                (true, false) => check_blank(&sources, &targets)?,
                (false, true) => check_blank(&targets, &sources)?,
                (true, true) if self.wanted == 0 => {}
                (true, true) => match (sources.text().trim(), targets.text().trim()) {
                    ("", "") => {}
                    ("", _) | (_, "") => self.half_blank += 1,
                    _ if self.is_verbatim => self.emit(sources.text(), targets.text())?,
                    (source, target) => self.emit(source, target)?,
                },
            }
        }
        Ok(())
    }

    fn reject_all(&mut self, lines: &TsvReader, bad: &mut Vec<(u64, String)>) -> Result<()> {
        bad.drain(..)
            .try_for_each(|(line, problem)| self.scanner.reject(lines.path(), line, problem))
    }

    fn emit(&mut self, source: &str, target: &str) -> Result<()> {
        self.first_pair.get_or_insert_with(|| format!("{} -> {}", quoted(source), quoted(target)));
        self.wanted -= 1;
        match self.is_verbatim {
            true => (self.visit)(source, target, self.scanner),
            false => (self.visit)(&normal_form(source), &normal_form(target), self.scanner),
        }
    }
}

/// Only blank lines may follow the end of the other file.
fn check_blank(longer: &TsvReader, shorter: &TsvReader) -> Result<()> {
    if longer.text().trim().is_empty() {
        return Ok(());
    }
    Err(DataError::unequal_files(longer.path(), longer.number, shorter.path()))
}
