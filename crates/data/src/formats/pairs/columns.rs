//! Which two columns of a file hold the pairs.

use std::str::FromStr;

use super::rows::TsvReader;
use crate::io::quoted;
use crate::{DataError, Result};

/// A file's columns are classified from this many rows and columns.
const SAMPLED_ROWS: usize = 1000;
const SAMPLED_COLUMNS: usize = 16;
/// In fewer rows, one sentence may just have several translations.
const FEWEST_CONSTANT_ROWS: usize = 10;

/// The columns of the source and of the target, counted from 1. Parses from `2,4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct PairColumns {
    pub(super) source: usize,
    pub(super) target: usize,
}

impl PairColumns {
    pub(super) const FIRST_TWO: Self = Self::new(1, 2);

    /// These two. `new(2, 1)` translates the other way.
    pub const fn new(source: usize, target: usize) -> Self {
        Self { source, target }
    }

    pub(super) fn checked(self) -> Result<Self> {
        let Self { source, target } = self;
        if source == target || source.min(target) == 0 {
            return Err(refuse(&format!("{source},{target}")));
        }
        Ok(self)
    }

    /// Extracts the source and the target from a row.
    pub(super) fn of(self, row: &str) -> Result<(&str, &str), String> {
        let side = |name: &str, column: usize| match row.split('\t').nth(column - 1).map(str::trim)
        {
            Some("") => Err(format!("the {name}, in column {column}, is empty")),
            Some(cell) => Ok(cell),
            None if row.contains('\t') => Err(format!(
                "found {} columns, but the {name} is in column {column}",
                row.split('\t').count()
            )),
            None => Err(format!(
                "found no tab in {}, but expected source, tab, target",
                quoted(row.trim())
            )),
        };
        Ok((side("source", self.source)?, side("target", self.target)?))
    }
}

impl FromStr for PairColumns {
    type Err = DataError;

    fn from_str(text: &str) -> Result<Self> {
        let number = |number: &str| number.trim().parse().ok();
        let both = |(source, target)| Some(Self::new(number(source)?, number(target)?));
        text.split_once(',').and_then(both).ok_or_else(|| refuse(text))?.checked()
    }
}

fn refuse(given: &str) -> DataError {
    let problem = format!(
        "cannot be {given:?}. Give those of the source and the target, counted from 1, as 2,4"
    );
    DataError::bad_option("columns", problem)
}

/// Statistics of a column's non-empty cells.
#[derive(Default)]
struct ColumnCounts {
    cells: usize,
    /// The cells that look like ids, such as `17`, `0.93` and `doc_4`.
    ids: usize,
    /// The latest cell (so not a header), and how often a cell differed from the one before.
    latest: String,
    changes: usize,
}

impl ColumnCounts {
    fn add(&mut self, cell: &str) {
        let is_one_word = cell.bytes().all(|byte| byte.is_ascii_graphic());
        self.cells += 1;
        self.ids += usize::from(is_one_word && cell.bytes().any(|byte| byte.is_ascii_digit()));
        self.changes += usize::from(cell != self.latest);
        cell.clone_into(&mut self.latest);
    }

    /// The first cell may be a header.
    fn holds_ids(&self) -> bool {
        self.ids > 0 && self.cells - self.ids <= 1 + self.cells / 10 && 2 * self.ids > self.cells
    }

    fn is_constant(&self) -> bool {
        self.cells >= FEWEST_CONSTANT_ROWS && self.changes <= 2
    }
}

/// Refuses a file that has further columns, if one of its first two holds no sentences.
pub(super) fn check_first_two(mut rows: TsvReader) -> Result<()> {
    let mut columns = <[ColumnCounts; SAMPLED_COLUMNS]>::default();
    // A read error is left for the scan to report, if the scan gets that far.
    for _ in 0..SAMPLED_ROWS {
        if !rows.advance().unwrap_or(false) {
            break;
        }
        let cells = columns.iter_mut().zip(rows.text().split('\t').map(str::trim));
        cells.filter(|(_, cell)| !cell.is_empty()).for_each(|(column, cell)| column.add(cell));
    }
    let most = columns.iter().map(|column| column.cells).max().unwrap_or(0);
    let filled = Vec::from_iter((1..).zip(&columns).filter(|(_, column)| 2 * column.cells > most));
    let sentences =
        filled.iter().filter(|(_, column)| !column.holds_ids() && !column.is_constant());
    let better = Vec::from_iter(sentences.map(|(number, _)| number).take(2));
    if filled.len() < 2 || filled.iter().all(|(number, _)| *number <= 2) {
        return Ok(());
    }
    for (number, column) in (1..=2).zip(&columns) {
        let found = match quoted(&column.latest) {
            _ if column.cells <= 1 && most >= FEWEST_CONSTANT_ROWS => "empty cells".to_owned(),
            cell if column.holds_ids() => format!("numbers or ids, such as {cell}"),
            cell if column.is_constant() && better.len() == 2 => format!("{cell} in every row"),
            _ => continue,
        };
        let choice = match better[..] {
            [source, target] => format!("{source},{target}"),
            _ => "SOURCE,TARGET".to_owned(),
        };
        let problem = format!(
            "column {number} holds {found}, and no sentences. \
             Choose the columns of the source and the target: --columns {choice}"
        );
        return Err(DataError::bad_file(rows.path(), problem));
    }
    Ok(())
}
