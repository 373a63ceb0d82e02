//! How one file's cells are separated, and where its data starts.

use std::cell::OnceCell;
use std::collections::HashMap;

use super::header::Hints;
use super::rows::RowReader;
use super::sample::Sample;
use crate::Result;
use crate::input::{Input, Scanner, loose_form, normal_form};

pub(super) struct Layout<'a> {
    pub input: &'a Input,
    pub delimiter: u8,
    pub width: usize,
    pub names: Option<Vec<String>>,
    /// Whether the rows end in empty cells, which `width` leaves out.
    pub padded: bool,
    /// The columns by their names, and by the loose forms of those.
    by_name: OnceCell<[HashMap<String, Vec<usize>>; 2]>,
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
            by_name: OnceCell::new(),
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

    /// The columns of this name; if there are none, those that differ in case or spacing.
    pub fn columns_named(&self, wanted: &str) -> &[usize] {
        let [exact, loose] = self.by_name.get_or_init(|| {
            [str::to_owned, loose_form].map(|form| {
                let mut columns = HashMap::<_, Vec<_>>::new();
                for (column, name) in self.names.iter().flatten().enumerate() {
                    columns.entry(form(name)).or_default().push(column);
                }
                columns
            })
        });
        let alike = || loose.get(&Some(loose_form(wanted)).filter(|form| !form.is_empty())?);
        exact.get(&*normal_form(wanted)).or_else(alike).map_or(&[], Vec::as_slice)
    }

    /// Takes note of what was guessed about a file, now read.
    pub fn close(&self, scanner: &mut Scanner) {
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
