//! How one file's cells are separated, where its data starts, and what its columns are called.

use std::cell::OnceCell;
use std::path::Path;

use super::ambiguous_header::check_first_row;
use super::header::Hints;
use super::rows::{Row, RowReader};
use super::schema::title;
use super::sniffer::RowSample;
use super::version::Version;
use crate::fingerprint::Fingerprint;
use crate::formats::Scanner;
use crate::io::{InputFile, folded, normal_form, quoted};
use crate::{DataError, Result};

pub(super) struct Layout<'a> {
    input: &'a InputFile,
    pub version: Version,
    pub delimiter: u8,
    pub width: usize,
    /// The cells that every row has, with the empty ones at its end that `width` leaves out.
    pub cells: usize,
    pub names: Option<Vec<String>>,
    /// The columns, sorted by the hashes of their folded names.
    by_name: OnceCell<Vec<(u64, usize)>>,
    title_rows: usize,
    /// The data starts after this line.
    pub last_preamble_line: u64,
}

impl<'a> Layout<'a> {
    pub fn detect(input: &'a InputFile, version: Version, hints: &Hints) -> Result<Self> {
        let sample = RowSample::choose(input, version, hints.delimiters)?;
        let (title_rows, names) = sample.find_preamble(hints);
        let preamble = &sample.rows[..title_rows + usize::from(names.is_some())];
        let layout = Self {
            input,
            version,
            delimiter: sample.delimiter,
            width: sample.width,
            cells: sample.rows.iter().map(Row::len).min().unwrap_or(0),
            names,
            by_name: OnceCell::new(),
            title_rows,
            last_preamble_line: preamble.last().map_or(0, |row| row.line),
        };
        let may_have_header = hints.schema.is_none_or(|schema| schema.names().next().is_some());
        let is_guess = layout.names.is_none() && hints.header.is_none();
        if version == Version::Two && is_guess && may_have_header {
            check_first_row(&sample, &layout, hints.schema.is_some())?;
        }
        Ok(layout)
    }

    pub fn path(&self) -> &'a Path {
        &self.input.path
    }

    /// A reader whose next row is the first row of data.
    pub fn rows(&self) -> Result<RowReader<'a>> {
        let mut rows = RowReader::open(self.input, self.version, self.delimiter)?;
        while rows.row.line < self.last_preamble_line && rows.advance()? {}
        rows.empty_rows = 0;
        Ok(rows)
    }

    pub fn name(&self, column: usize) -> Option<&str> {
        Some(self.names.as_ref()?.get(column)?.as_str()).filter(|name| !name.is_empty())
    }

    pub fn title(&self, column: usize) -> String {
        title(self.name(column), column)
    }

    /// Detects the header again, as in concatenated files. In a single column it may be a value.
    pub fn is_repeated_header(&self, row: &Row) -> bool {
        let is_same = |names: &Vec<String>| names.iter().zip(row.cells()).all(|(a, b)| a == b);
        self.version == Version::Two && self.width > 1 && self.names.as_ref().is_some_and(is_same)
    }

    /// The columns of this name; if there are none, those that differ in case or spacing.
    pub fn columns_named(&self, wanted: &str) -> Vec<usize> {
        let names = self.names.as_deref().unwrap_or_default();
        let hash = |name: &str| Fingerprint::default().text(&folded(name)).value();
        let by_name = self.by_name.get_or_init(|| {
            let mut columns = Vec::from_iter(names.iter().map(|name| hash(name)).zip(0..));
            columns.sort_unstable();
            columns
        });
        let (key, wanted) = (hash(wanted), normal_form(wanted));
        let from_first = &by_name[by_name.partition_point(|entry| entry.0 < key)..];
        let alike = from_first.iter().take_while(|entry| entry.0 == key).map(|entry| entry.1);
        let exact = Vec::from_iter(alike.clone().filter(|&column| names[column] == wanted));
        if exact.is_empty() && key != hash("") { alike.collect() } else { exact }
    }

    /// A column by its name or, failing that, by its number from 1.
    pub fn find(&self, wanted: &str) -> Result<usize> {
        self.find_named(wanted).or_else(|error| match wanted.trim().parse::<usize>() {
            Ok(number) if (1..=self.width).contains(&number) => Ok(number - 1),
            Ok(number) => {
                let problem =
                    format!("there is no column {number}. They count from 1 to {}", self.width);
                Err(DataError::bad_file(self.path(), problem))
            }
            Err(_) => Err(error),
        })
    }

    pub fn find_named(&self, wanted: &str) -> Result<usize> {
        const SHOWN_NAMES: usize = 30;
        let names = self.names.as_deref().unwrap_or_default();
        let found = self.columns_named(wanted);
        let wanted = quoted(wanted);
        let problem = match *found {
            [column] => return Ok(column),
            [_, ..] => format!("several columns are named {wanted}. Rename them"),
            [] if names.is_empty() => {
                format!(
                    "there is no header in which to find {wanted}. Give the column's number, from 1"
                )
            }
            [] => {
                let shown: Vec<_> =
                    names.iter().take(SHOWN_NAMES).map(|name| quoted(name)).collect();
                let more = if names.len() > SHOWN_NAMES { " and more" } else { "" };
                format!("no column is named {wanted}. There are {}{more}", shown.join(", "))
            }
        };
        Err(DataError::bad_file(self.path(), problem))
    }

    /// Warns of the title rows that were skipped.
    pub fn warn_of_title(&self, scanner: &mut Scanner) {
        if let count @ 1.. = self.title_rows {
            let warning = format!("has a title above its table; rows passed over: {count}");
            scanner.warn(self.path(), warning);
        }
    }
}
