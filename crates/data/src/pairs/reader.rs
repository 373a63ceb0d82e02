//! Finds the pairs in a tab-separated file, or in two parallel files.

use std::path::Path;

use crate::input::{LineReader, Scanner, normal_form, quoted};
use crate::{DataError, Files, Result};

/// A title ends by this line.
const TITLE_LINES: u64 = 5;

/// Gets a source and its target, both in their normal form.
pub(crate) type Visitor<'a> = dyn FnMut(&str, &str, &mut Scanner) -> Result<()> + 'a;

pub(crate) struct PairReader<'a> {
    sources: &'a Files,
    /// `None` if each line of the sources holds its target too.
    targets: Option<&'a Files>,
    samples: usize,
}

impl<'a> PairReader<'a> {
    /// A reader of one list of files, or of two parallel ones. It takes the first `samples` pairs.
    pub fn new(files: &[&'a Files], samples: Option<usize>) -> Result<Self> {
        let (sources, targets) = (files[0], files.get(1).copied());
        targets.map_or(Ok(()), |targets| sources.check_matches(targets))?;
        if samples == Some(0) {
            return Err(DataError::bad_option("samples", "is 0, but must be at least 1"));
        }
        Ok(Self { sources, targets, samples: samples.unwrap_or(usize::MAX) })
    }

    /// The file that a warning about all the pairs names.
    pub fn path(&self) -> &'a Path {
        &self.sources.inputs[0].path
    }

    /// Visits the pairs, and warns of lines that have a blank line for a partner.
    pub fn read(&self, scanner: &mut Scanner, visit: &mut Visitor) -> Result<()> {
        let mut pass = Pass { scanner, visit, wanted: self.samples, half_blank: 0, quoted: 0 };
        for (place, input) in self.sources.inputs.iter().enumerate() {
            let sources = LineReader::open(input, self.sources.line_limit_bytes)?;
            match self.targets {
                None => pass.read_tabbed(sources)?,
                Some(files) => {
                    let targets = LineReader::open(&files.inputs[place], files.line_limit_bytes)?;
                    pass.read_parallel(sources, targets)?;
                }
            }
        }
        let (half_blank, pairs) = (pass.half_blank, self.samples - pass.wanted);
        if pairs > 1 && pass.quoted >= pairs - pairs / 10 {
            let warning = "has quotation marks around its sentences, and they were read as text. \
                           If a program put them there, export it again without quoting";
            scanner.warn(self.path(), warning.to_owned());
        }
        if let count @ 1.. = half_blank {
            scanner.warn(self.path(), format!("has pairs with one side blank; dropped: {count}"));
        }
        Ok(())
    }

    /// Tells of the pairs that were dropped for passing a `limit`, such as "60 characters".
    pub fn report_too_long(&self, count: usize, limit: &str, scanner: &mut Scanner) -> Result<()> {
        if count > 0 && scanner.records.len() == 0 {
            let problem = format!("every pair is longer than {limit}. Raise the max length");
            return Err(self.sources.unusable(problem));
        }
        if count > 0 {
            scanner.warn(self.path(), format!("has pairs over {limit} long; dropped: {count}"));
        }
        Ok(())
    }
}

struct Pass<'a, 'b, 'c> {
    scanner: &'a mut Scanner<'b>,
    visit: &'a mut Visitor<'c>,
    wanted: usize,
    half_blank: usize,
    /// The pairs with quotation marks around both sides.
    quoted: usize,
}

impl Pass<'_, '_, '_> {
    fn read_tabbed(&mut self, mut lines: LineReader) -> Result<()> {
        // Lines that are a title if an empty line follows them, and bad rows if not.
        let (mut opening, mut started) = (Vec::new(), false);
        while self.wanted > 0 && lines.advance()? {
            if lines.text().trim().is_empty() {
                if let count @ 1.. = std::mem::take(&mut opening).len() {
                    let warning =
                        format!("has a title above its pairs; lines passed over: {count}");
                    self.scanner.warn(lines.path(), warning);
                    started = true;
                }
                continue;
            }
            match split(lines.text()) {
                Err(problem) if !started && lines.number() <= TITLE_LINES => {
                    opening.push((lines.number(), problem));
                }
                pair => {
                    started = true;
                    self.reject_all(&lines, &mut opening)?;
                    match pair {
                        Ok((source, target)) => self.emit(source, target)?,
                        Err(problem) => {
                            self.scanner.reject(lines.path(), lines.number(), problem)?
                        }
                    }
                }
            }
        }
        self.reject_all(&lines, &mut opening)?;
        Ok(())
    }

    /// Both files always move together, so that a blank line cannot shift one against the other.
    /// They are read to the end even for a few samples, since only there does a lost line show.
    fn read_parallel(&mut self, mut sources: LineReader, mut targets: LineReader) -> Result<()> {
        loop {
            match (sources.advance()?, targets.advance()?) {
                (false, false) => break,
                (true, false) => check_blank(&sources, &targets)?,
                (false, true) => check_blank(&targets, &sources)?,
                (true, true) if self.wanted == 0 => {}
                (true, true) => match (sources.text().trim(), targets.text().trim()) {
                    ("", "") => {}
                    ("", _) | (_, "") => self.half_blank += 1,
                    (source, target) => self.emit(source, target)?,
                },
            }
        }
        Ok(())
    }

    fn reject_all(&mut self, lines: &LineReader, bad: &mut Vec<(u64, String)>) -> Result<()> {
        bad.drain(..)
            .try_for_each(|(line, problem)| self.scanner.reject(lines.path(), line, problem))
    }

    fn emit(&mut self, source: &str, target: &str) -> Result<()> {
        let is_quoted = |side: &str| side.strip_prefix('"').is_some_and(|rest| rest.ends_with('"'));
        self.quoted += usize::from(is_quoted(source) && is_quoted(target));
        self.wanted -= 1;
        (self.visit)(&normal_form(source), &normal_form(target), self.scanner)
    }
}

/// The source and the target on a line, or what is wrong with it.
fn split(line: &str) -> Result<(&str, &str), String> {
    let mut cells = line.split('\t').map(str::trim);
    match (cells.next().unwrap_or_default(), cells.next()) {
        (source, None) => {
            Err(format!("found no tab in {}, but expected source, tab, target", quoted(source)))
        }
        ("", _) => Err("the source, before the first tab, is empty".to_owned()),
        (_, Some("")) => Err("the target, after the first tab, is empty".to_owned()),
        (source, Some(target)) => Ok((source, target)),
    }
}

/// Only blank lines may follow the end of the other file.
fn check_blank(longer: &LineReader, shorter: &LineReader) -> Result<()> {
    if longer.text().trim().is_empty() {
        return Ok(());
    }
    Err(DataError::unequal_files(longer.path(), longer.number(), shorter.path()))
}
