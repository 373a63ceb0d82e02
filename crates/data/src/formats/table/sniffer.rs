//! Detects the delimiter from a file's first rows.

use std::collections::BTreeMap;

use super::cells::{is_numeric, plain_number};
use super::rows::{Row, RowReader, SPACES};
use super::version::Version;
use crate::io::InputFile;
use crate::{DataError, Result};

/// In order of preference: the later ones are more often part of a cell.
pub(super) const DELIMITERS: [u8; 5] = [b'\t', b';', b'|', b',', SPACES];
const SAMPLE_ROWS: usize = 200;
const SAMPLE_BYTES: usize = 4 << 20;
/// This much of a cell is enough to classify it.
const CELL_BYTES: usize = 1024;

/// A file's first rows, split by one delimiter.
pub(super) struct RowSample {
    pub version: Version,
    pub delimiter: u8,
    pub rows: Vec<Row>,
    pub width: usize,
    /// The rows that have this width.
    pub votes: usize,
}

/// How well a delimiter suits a file. Its sample is not kept, so that only one is in memory.
struct Trial {
    delimiter: u8,
    width: usize,
    votes: usize,
    numbers: usize,
    /// A spreadsheet may end each row of a single column with its separator.
    is_padded: bool,
}

/// Why a delimiter gave no sample.
struct Failure {
    error: DataError,
    is_too_wide: bool,
}

impl RowSample {
    /// Of the delimiters that give rows of one width, chooses the one that gives the most numbers.
    pub fn choose(input: &InputFile, version: Version, delimiters: &[u8]) -> Result<Self> {
        let attempt =
            |&delimiter| Self::read(input, version, delimiter).map(|sample| sample.trial());
        let (mut trials, narrow): (Vec<_>, Vec<_>) = (delimiters.iter().map(attempt))
            .partition(|trial| trial.as_ref().is_ok_and(|it| it.width > 1));
        if trials.is_empty() {
            trials = narrow;
            trials.sort_by_key(|trial| match trial {
                Ok(trial) => !trial.is_padded,
                Err(failure) => !failure.is_too_wide,
            });
            trials.truncate(1);
        }
        let trials = trials.into_iter().map(|trial| trial.map_err(|failure| failure.error));
        let mut trials = trials.collect::<Result<Vec<_>>>()?;
        let most_votes = trials.iter().map(|trial| trial.votes).max().unwrap_or(0);
        trials.retain(|trial| 2 * trial.votes > most_votes);
        // Spaces compete with commas alone, as in `1,5 2,5`: "Class 1" must not split a TSV.
        if trials.iter().any(|trial| !matches!(trial.delimiter, b',' | SPACES)) {
            trials.retain(|trial| trial.delimiter != SPACES);
        }
        match trials.into_iter().rev().max_by_key(|trial| trial.numbers) {
            Some(best) => {
                Self::read(input, version, best.delimiter).map_err(|failure| failure.error)
            }
            None => Err(DataError::bad_file(&input.path, "there are no rows of data")),
        }
    }

    fn read(input: &InputFile, version: Version, delimiter: u8) -> Result<Self, Failure> {
        const FEWEST_ROWS: usize = 3;
        let mut reader = RowReader::open(input, version, delimiter)
            .map_err(|error| Failure { error, is_too_wide: false })?;
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while rows.len() < SAMPLE_ROWS && (bytes < SAMPLE_BYTES || rows.len() < FEWEST_ROWS) {
            match reader.advance() {
                Ok(true) => {}
                Err(error) if rows.len() < if reader.is_too_wide { FEWEST_ROWS } else { 1 } => {
                    return Err(Failure { error, is_too_wide: reader.is_too_wide });
                }
                // A later error recurs when the whole file is read, if it is real.
                Ok(false) | Err(_) => break,
            }
            bytes += reader.row.bytes();
            rows.push(match version {
                Version::One => reader.row.clone(),
                Version::Two => reader.row.clipped(CELL_BYTES),
            });
        }
        let len = most_common(rows.iter().map(Row::len));
        let usual = || rows.iter().filter(|row| row.len() == len);
        let (width, votes) = (usual().map(Row::used_len).max().unwrap_or(0), usual().count());
        Ok(Self { version, delimiter, rows, width, votes })
    }

    fn trial(&self) -> Trial {
        let weight = |cell: &str| match self.version {
            Version::One => usize::from(plain_number(cell, cell.contains(',')).is_some()),
            Version::Two if self.version.any_number(cell).is_none() => 0,
            Version::Two if self.delimiter == SPACES => 1,
            // Otherwise the comma would win by splitting `1,234,567` into three numbers.
            Version::Two => cell.split(',').count(),
        };
        Trial {
            delimiter: self.delimiter,
            width: self.width,
            votes: self.votes,
            numbers: self.full_rows().flat_map(Row::cells).map(weight).sum(),
            is_padded: self.rows.iter().all(|row| row.len() > 1),
        }
    }

    pub fn full_rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| row.fits(self.width))
    }

    pub fn numeric_columns(&self) -> Vec<usize> {
        let is_mostly_numeric = |&column: &usize| {
            let cells = self.full_rows().map(|row| row.cell(column));
            let (numeric, other): (Vec<_>, Vec<_>) = cells
                .filter(|cell| !self.version.is_missing(cell))
                .partition(|cell| is_numeric(cell));
            numeric.len() >= other.len().max(1)
        };
        (0..self.width).filter(is_mostly_numeric).collect()
    }
}

/// The largest of the most common values.
fn most_common(values: impl Iterator<Item = usize>) -> usize {
    let mut counts = BTreeMap::<usize, usize>::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    counts.into_iter().max_by_key(|(_, count)| *count).map_or(0, |(value, _)| value)
}
