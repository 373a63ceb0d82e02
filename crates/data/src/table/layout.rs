//! Works out from a file's first rows how its cells are separated, and where its data starts.

use std::collections::{BTreeMap, HashSet};

use super::cells::{is_missing, is_numeric, number};
use super::rows::{Row, RowReader, SPACES};
use crate::input::{Input, Scanner, loose_form, normal_form};
use crate::{DataError, Result};

/// In order of preference: the later ones are more often part of a cell.
pub(super) const DELIMITERS: [u8; 5] = [b'\t', b';', b'|', b',', SPACES];
const SAMPLE_ROWS: usize = 200;
const SAMPLE_BYTES: usize = 4 << 20;

/// What is known about a file before it is read.
pub(super) struct Hints<'a> {
    pub delimiters: &'a [u8],
    pub header: Option<bool>,
    /// What to assume of a table of words that seldom recur.
    pub header_likely: bool,
    /// Column names that mark a row as the header.
    pub names: &'a [&'a str],
}

pub(super) struct Layout<'a> {
    pub input: &'a Input,
    pub delimiter: u8,
    pub width: usize,
    pub names: Option<Vec<String>>,
    /// Whether the rows end in empty cells, which `width` leaves out.
    pub padded: bool,
    limit_bytes: usize,
    title_rows: usize,
    /// The data starts after this line.
    last_heading_line: u64,
    doubtful_header: Option<u64>,
}

impl<'a> Layout<'a> {
    pub fn detect(input: &'a Input, limit_bytes: usize, hints: &Hints) -> Result<Self> {
        let sample = Sample::choose(input, limit_bytes, hints.delimiters)?;
        let header = sample.find_header(hints);
        let title_rows = header.unwrap_or_else(|| sample.count_titles());
        let headings = &sample.rows[..title_rows + usize::from(header.is_some())];
        let names = header.map(|place| {
            (0..sample.width)
                .map(|column| normal_form(sample.rows[place].cell(column)).into())
                .collect()
        });
        Ok(Self {
            input,
            delimiter: sample.delimiter,
            width: sample.width,
            names,
            padded: sample.rows.iter().all(|row| row.len() > sample.width),
            limit_bytes,
            title_rows,
            last_heading_line: headings.last().map_or(0, |row| row.line),
            doubtful_header: sample
                .doubtful_header()
                .filter(|_| header.is_none() && hints.header.is_none()),
        })
    }

    /// A reader whose next row is the first row of data.
    pub fn rows(&self) -> Result<RowReader<'a>> {
        let mut rows = RowReader::open(self.input, self.limit_bytes, self.delimiter)?;
        while rows.row.line < self.last_heading_line && rows.advance()? {}
        rows.empty_rows = 0;
        Ok(rows)
    }

    pub fn name(&self, column: usize) -> Option<&str> {
        Some(self.names.as_ref()?.get(column)?.as_str()).filter(|name| !name.is_empty())
    }

    /// Takes note of what was guessed about a file, now read.
    pub fn close(&self, rows: &RowReader, scanner: &mut Scanner) {
        scanner.close(&rows.lines);
        if let count @ 1.. = self.title_rows {
            let warning = format!("has a title above its table; rows passed over: {count}");
            scanner.warn(&self.input.path, warning);
        }
        if let Some(line) = self.doubtful_header {
            let warning = format!(
                "may have a header on line {line}, which was read as data for the numbers in it. \
                 If it is one, start each name with a letter, or set `TableBuilder::header`"
            );
            scanner.warn(&self.input.path, warning);
        }
    }
}

/// A file's first rows, as one delimiter cuts them.
struct Sample {
    delimiter: u8,
    rows: Vec<Row>,
    width: usize,
    /// The rows that have this width.
    votes: usize,
}

impl Sample {
    /// The delimiter that gives rows of one width, and of those the one that gives most numbers.
    fn choose(input: &Input, limit_bytes: usize, delimiters: &[u8]) -> Result<Self> {
        let read = |&delimiter| Self::read(input, limit_bytes, delimiter);
        let (mut samples, narrow): (Vec<_>, Vec<_>) = (delimiters.iter().map(read))
            .partition(|read| read.as_ref().is_ok_and(|it| it.width > 1));
        if samples.is_empty() {
            samples = narrow;
            samples.truncate(1);
        }
        let mut samples = samples.into_iter().collect::<Result<Vec<_>>>()?;
        let most_votes = samples.iter().map(|sample| sample.votes).max().unwrap_or(0);
        samples.retain(|sample| 2 * sample.votes > most_votes);
        // Spaces compete with commas alone, as in `1,5 2,5`: "Class 1" must not split a TSV.
        if samples.iter().any(|sample| !matches!(sample.delimiter, b',' | SPACES)) {
            samples.retain(|sample| sample.delimiter != SPACES);
        }
        let best = samples.into_iter().rev().max_by_key(Self::count_numbers);
        best.ok_or_else(|| DataError::bad_file(&input.path, "there are no rows of data"))
    }

    fn read(input: &Input, limit_bytes: usize, delimiter: u8) -> Result<Self> {
        let mut reader = RowReader::open(input, limit_bytes, delimiter)?;
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while rows.len() < SAMPLE_ROWS && (bytes < SAMPLE_BYTES || rows.len() < 3) {
            match reader.advance() {
                Ok(true) => {}
                Err(error) if rows.is_empty() => return Err(error),
                // A later fault is met again when the whole file is read, if it is real.
                Ok(false) | Err(_) => break,
            }
            bytes += reader.row.bytes();
            rows.push(reader.row.clone());
        }
        let len = most_common(rows.iter().map(Row::len));
        let usual = || rows.iter().filter(|row| row.len() == len);
        let (width, votes) = (usual().map(Row::used_len).max().unwrap_or(0), usual().count());
        Ok(Self { delimiter, rows, width, votes })
    }

    fn full_rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| row.fits(self.width))
    }

    fn count_numbers(&self) -> usize {
        let cells = self.full_rows().flat_map(Row::cells);
        cells.filter(|cell| number(cell, cell.contains(',')).is_some()).count()
    }

    fn numeric_columns(&self) -> Vec<usize> {
        let is_mostly_numeric = |&column: &usize| {
            let cells =
                self.full_rows().map(|row| row.cell(column)).filter(|cell| !is_missing(cell));
            let (numeric, other): (Vec<_>, Vec<_>) = cells.partition(|cell| is_numeric(cell));
            numeric.len() >= other.len().max(1)
        };
        (0..self.width).filter(is_mostly_numeric).collect()
    }

    /// Of the rows above the first row of numbers, the one with most distinct names.
    fn find_header(&self, hints: &Hints) -> Option<usize> {
        let first_full = self.count_titles();
        let first = self.rows.get(first_full).filter(|row| row.fits(self.width));
        if hints.header == Some(false) {
            return None;
        }
        let numeric = self.numeric_columns();
        let numbers =
            |row: &Row| numeric.iter().filter(|&&column| is_numeric(row.cell(column))).count();
        let has_words = |row: &Row| numeric.iter().any(|&column| !is_missing(row.cell(column)));
        let above_numbers = (self.rows.iter().enumerate())
            .filter(|(_, row)| row.fits(self.width) && !self.is_title(row))
            .take_while(|(_, row)| numbers(row) == 0 && has_words(row));
        let best = above_numbers.max_by_key(|(_, row)| distinct_cells(row)).map(|(place, _)| place);
        let known: HashSet<String> = hints.names.iter().map(|name| loose_form(name)).collect();
        let is_header = |row: &Row| {
            hints.header == Some(true)
                || row.cells().any(|cell| {
                    cell.contains(char::is_alphabetic) && known.contains(&loose_form(cell))
                })
                || self.counts_columns(row)
                || (numeric.is_empty()
                    && self.never_recurs(row)
                    && (hints.header_likely || self.words_recur()))
        };
        best.or(first.is_some_and(is_header).then_some(first_full))
    }

    /// Whether the row is `0,1,2,…`, as pandas names columns. Among whole numbers, only a long
    /// run tells.
    fn counts_columns(&self, row: &Row) -> bool {
        let is_fraction = |cell: &str| is_numeric(cell) && cell.contains(['.', ',']);
        let shortest = if self.full_rows().flat_map(Row::cells).any(is_fraction) { 3 } else { 8 };
        let names = row.cells().take(self.width - 1).skip(usize::from(row.cell(0).is_empty()));
        let run = names
            .zip(0..)
            .try_fold(0, |run, (name, place)| (name.parse() == Ok(place)).then_some(run + 1));
        run.is_some_and(|run: usize| run >= shortest)
    }

    /// The line of a first row that may hold names although some are numbers, as in
    /// `2023,2024,grade`: in each column of recurring words, it has one that never recurs.
    fn doubtful_header(&self) -> Option<u64> {
        let mut rows = self.full_rows().skip_while(|row| self.is_title(row));
        let (first, others): (_, Vec<_>) = (rows.next()?, rows.collect());
        let numeric = self.numeric_columns();
        let verdicts =
            (0..self.width).filter(|column| !numeric.contains(column)).filter_map(|column| {
                let words: HashSet<&str> = others.iter().map(|row| row.cell(column)).collect();
                (4 * words.len() < others.len()).then(|| !words.contains(first.cell(column)))
            });
        verdicts.reduce(|left, right| left && right)?.then_some(first.line)
    }

    /// In a table of words alone, names are told from values by not coming again.
    fn never_recurs(&self, row: &Row) -> bool {
        let others = || self.full_rows().filter(|other| other.line != row.line);
        others().next().is_some()
            && others()
                .all(|other| (0..self.width).all(|column| other.cell(column) != row.cell(column)))
    }

    /// Whether nearly every row but one shares a word with another.
    fn words_recur(&self) -> bool {
        self.full_rows().filter(|row| self.never_recurs(row)).count() <= 1 + self.votes / 50
    }

    fn count_titles(&self) -> usize {
        let titles = self.rows.iter().take_while(|row| self.is_title(row)).count();
        // A table of sparse rows is not one long title.
        if titles == self.rows.len() { 0 } else { titles }
    }

    /// Words in a few cells, or a comment. A short row of numbers is no title, but a ragged row.
    fn is_title(&self, row: &Row) -> bool {
        let filled = || row.cells().filter(|cell| !cell.is_empty());
        let first = filled().next().unwrap_or_default();
        let few = if self.delimiter == SPACES {
            !row.fits(self.width)
        } else {
            2 * filled().count() <= self.width
        };
        let numbers = filled().filter(|cell| is_numeric(cell)).count();
        let wordy = !is_numeric(first) && !is_missing(first) && 2 * numbers <= filled().count();
        (few && wordy) || (first.starts_with('#') && !row.fits(self.width))
    }
}

/// The largest of the most common values.
fn most_common(values: impl Iterator<Item = usize>) -> usize {
    let mut counts = BTreeMap::<usize, usize>::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    counts.into_iter().max_by_key(|(_, count)| *count).map_or(0, |(value, _)| value)
}

fn distinct_cells(row: &Row) -> usize {
    row.cells().filter(|cell| !cell.is_empty()).collect::<HashSet<_>>().len()
}
