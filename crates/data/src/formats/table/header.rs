//! Detects title rows and the header above a table's data.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::cells::is_numeric;
use super::rows::{Row, SPACES};
use super::schema::Schema;
use super::sniffer::RowSample;
use super::version::Version;
use crate::io::{folded, normal_form};

/// What is known about a file before it is read.
pub(super) struct Hints<'a> {
    pub delimiters: &'a [u8],
    pub header: Option<bool>,
    /// Whether to assume a header in a table of words that seldom recur.
    pub header_likely: bool,
    /// The schema that the file is read by, if there is one yet.
    pub schema: Option<&'a Schema>,
    pub label_column: Option<&'a str>,
}

impl Hints<'_> {
    /// How many of the row's cells are categories or classes.
    fn count_known_values(&self, row: &Row) -> usize {
        let columns = self.schema.iter().flat_map(|schema| schema.columns());
        let known: HashSet<&str> = columns.flat_map(|it| it.words).map(String::as_str).collect();
        row.cells().filter(|cell| known.contains(cell)).count()
    }

    /// Whether the row has the names of all features in their order, even if they are only years.
    fn has_all_names(&self, row: &Row) -> bool {
        let mut cells = row.cells();
        let mut has = |name: Option<&str>| cells.any(|cell| Some(cell) == name);
        self.schema.is_some_and(|it| it.features.iter().all(|it| has(it.name.as_deref())))
    }
}

impl RowSample {
    /// The number of title rows, and the column names if the row after the titles is a header.
    pub fn find_preamble(&self, hints: &Hints) -> (usize, Option<Vec<String>>) {
        let names = |index: usize, missing: usize| {
            let cells = std::iter::repeat_n("", missing).chain(self.rows[index].cells());
            let names = cells.take(self.width).map(|cell| normal_form(cell).into()).collect();
            (index, Some(names))
        };
        if let Some(index) = self.find_header(hints) {
            return names(index, 0);
        }
        if let Some(index) = self.find_short_header(hints) {
            return names(index, 1);
        }
        // A row with many missing values looks like a title, but it starts as other rows do.
        let is_data = |row: &Row| {
            let column = row.cells().position(|cell| !cell.is_empty()).unwrap_or(0);
            let mut below = self.full_rows().filter(|other| other.line > row.line);
            self.version == Version::Two
                && row.fits(self.width)
                && (below.any(|other| other.cell(column) == row.cell(column))
                    || hints.count_known_values(row) > 0)
        };
        let titles = &self.rows[..self.count_titles()];
        (titles.iter().position(is_data).unwrap_or(titles.len()), None)
    }

    /// A header as R writes it, with no cell above the first column, which names the rows.
    fn find_short_header(&self, hints: &Hints) -> Option<usize> {
        let index = self.rows.iter().position(|row| row.fits(self.width))?.checked_sub(1)?;
        let (row, mut row_names) = (&self.rows[index], HashSet::new());
        let is_name = |cell: &str| !cell.is_empty() && !is_numeric(cell) && !cell.starts_with('#');
        let is_row_name = |cell: &str| !is_numeric(cell) || cell.parse::<u64>().is_ok();
        let is_header = self.version == Version::Two
            && hints.header != Some(false)
            && row.len() + 1 == self.width
            && row.len() > 1
            && row.cells().all(is_name)
            && (self.full_rows().map(|row| row.cell(0)))
                .all(|name| is_row_name(name) && row_names.insert(name));
        is_header.then_some(index)
    }

    /// The header's index: of the rows above the first numbers, the first with most distinct cells.
    fn find_header(&self, hints: &Hints) -> Option<usize> {
        let first_full = self.count_titles();
        let first = self.rows.get(first_full).filter(|row| row.fits(self.width));
        if hints.header == Some(false) {
            return None;
        }
        let numeric = self.numeric_columns();
        let numbers =
            |row: &Row| numeric.iter().filter(|&&column| is_numeric(row.cell(column))).count();
        let has_words =
            |row: &Row| numeric.iter().any(|&column| !self.version.is_missing(row.cell(column)));
        let above_numbers = (self.rows.iter().enumerate())
            .filter(|(_, row)| row.fits(self.width) && !self.is_title(row))
            .take_while(|(_, row)| numbers(row) == 0 && has_words(row));
        let best = above_numbers
            .min_by_key(|(_, row)| Reverse(distinct_cells(row)))
            .map(|(index, _)| index);
        let names = hints.schema.iter().flat_map(|schema| schema.names());
        let known: HashSet<String> = names.chain(hints.label_column).map(folded).collect();
        let known_names = |row: &Row| {
            let words = row.cells().filter(|cell| cell.contains(char::is_alphabetic));
            words.filter(|cell| known.contains(&folded(cell))).count()
        };
        // One match may be a value, as where the column `spam` holds `spam` and `ham`.
        let enough_names =
            known.iter().filter(|name| name.contains(char::is_alphabetic)).count().clamp(1, 2);
        let is_header = |row: &Row| {
            hints.header == Some(true)
                || known_names(row) >= enough_names.min(self.width)
                || self.counts_columns(row)
                || (self.version == Version::Two && hints.has_all_names(row))
                || (numeric.is_empty() && self.is_header_of_words(row, hints))
        };
        best.or(first.is_some_and(is_header).then_some(first_full))
    }

    /// Whether the row is `0,1,2,…`, as pandas names columns. Among whole numbers, only a long run
    /// counts.
    fn counts_columns(&self, row: &Row) -> bool {
        let is_fraction = |cell: &str| is_numeric(cell) && cell.contains(['.', ',']);
        let shortest = if self.full_rows().flat_map(Row::cells).any(is_fraction) { 3 } else { 8 };
        let names = row.cells().take(self.width - 1).skip(usize::from(row.cell(0).is_empty()));
        let run = names
            .zip(0..)
            .try_fold(0, |run, (name, index)| (name.parse() == Ok(index)).then_some(run + 1));
        run.is_some_and(|run: usize| run >= shortest)
    }

    /// Whether the row is the header of a table of words alone.
    fn is_header_of_words(&self, row: &Row, hints: &Hints) -> bool {
        let all_differ = self.never_recurs(row) && (hints.header_likely || self.words_recur());
        if self.version == Version::One {
            return all_differ;
        }
        // A name may be a value too, as where the column `flu` holds `flu` and `cold`.
        let (unique, recurring) = self.unique_words(row, 2);
        let most_differ = unique.len() >= 2 && 2 * unique.len() > recurring;
        (all_differ || most_differ) && 2 * hints.count_known_values(row) < self.width
    }

    /// Among the columns whose words occur more than `times` times on average: those in which this
    /// row's word never recurs, and the count of all such columns.
    pub fn unique_words(&self, row: &Row, times: usize) -> (Vec<usize>, usize) {
        let mut below = Vec::from_iter(self.full_rows().filter(|other| other.line > row.line));
        // In concatenated files the header recurs, but far less often than a row of data would.
        let is_copy = |other: &Row| other.cells().eq(row.cells());
        let copies = below.iter().filter(|other| is_copy(other)).count();
        if copies <= 2 && 10 * copies < below.len() {
            below.retain(|other| !is_copy(other));
        }
        let (numeric, mut unique, mut recurring) = (self.numeric_columns(), Vec::new(), 0);
        for column in (0..self.width).filter(|column| numeric.binary_search(column).is_err()) {
            let words: HashSet<&str> = below.iter().map(|row| row.cell(column)).collect();
            let cell = row.cell(column);
            if times * words.len() < below.len() {
                recurring += 1;
                let is_lone = !words.contains(cell) && !self.version.is_missing(cell);
                unique.extend(is_lone.then_some(column));
            }
        }
        (unique, recurring)
    }

    /// Whether no other row shares a cell with `row`, which marks a header in a table of words.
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

    /// A title is words in a few cells, or a comment. A short row of numbers is a ragged row.
    fn is_title(&self, row: &Row) -> bool {
        let filled = || row.cells().filter(|cell| !cell.is_empty());
        let first = filled().next().unwrap_or_default();
        let few = if self.delimiter == SPACES {
            !row.fits(self.width)
        } else {
            2 * filled().count() <= self.width
        };
        let numbers = filled().filter(|cell| is_numeric(cell)).count();
        let is_word = !is_numeric(first) && !self.version.is_missing(first);
        let wordy = is_word && 2 * numbers <= filled().count();
        (few && wordy) || (first.starts_with('#') && !row.fits(self.width))
    }
}

fn distinct_cells(row: &Row) -> usize {
    row.cells().filter(|cell| !cell.is_empty()).collect::<HashSet<_>>().len()
}
