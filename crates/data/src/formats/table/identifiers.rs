//! Finds the columns that only number or name the rows. They say nothing about a new row, and in a
//! sorted file they leak the label.

use std::collections::HashSet;
use std::num::Saturating;

use crate::fingerprint::Fingerprint;
use crate::io::folded;

/// In fewer rows, a measurement may well count up or never repeat.
const FEWEST_ROWS: u32 = 10;
/// The most cells, over all columns, that are remembered to detect duplicates.
const MOST_REMEMBERED: usize = 1 << 16;
/// This many distinct cells count as a unique column, if no more could be remembered.
const ENOUGH_DIFFERENT: u32 = 1000;

/// Whether the name is one that pandas gives to an index that it has read back.
pub(super) fn is_pandas_index(name: &str) -> bool {
    name.strip_prefix("Unnamed: 0").is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Whether the name is like `Id`, `customer_id`, `PassengerId` or `序号`, and unlike `acid`.
pub(super) fn is_identifier_name(name: &str) -> bool {
    const NAMES: [&str; 9] =
        ["index", "idx", "no", "nr", "row", "rowid", "rownames", "rownumber", "serialno"];
    const ENDINGS: [&str; 6] = ["序号", "编号", "学号", "工号", "編號", "番号"];
    let mut words = name.split(|found: char| !found.is_ascii_alphanumeric());
    let before_capital = name.strip_suffix("Id").or(name.strip_suffix("ID"));
    name == "#"
        || words.any(|word| word.eq_ignore_ascii_case("id"))
        || before_capital.is_some_and(|start| start.ends_with(char::is_lowercase))
        || NAMES.contains(&&*folded(name))
        || ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Whether a column's numbers count up.
#[derive(Clone, Copy, Default)]
pub(super) struct Increments {
    last: f64,
    cells: Saturating<u32>,
    steps_of_one: Saturating<u32>,
    pub starts_at_zero_or_one: bool,
    is_broken: bool,
}

impl Increments {
    pub fn add(&mut self, cell: &str) {
        if self.is_broken {
            return;
        }
        let value: f64 = cell.parse().unwrap_or(f64::NAN);
        match self.cells.0 {
            0 => self.starts_at_zero_or_one = value == 0.0 || value == 1.0,
            _ => self.steps_of_one += u32::from(value == self.last + 1.0),
        }
        self.is_broken = value.fract() != 0.0 || (self.cells.0 > 0 && value <= self.last);
        self.cells += 1;
        self.last = value;
    }

    /// Allows a tenth of the steps to be larger, since rows may have been removed.
    pub fn counts_up(self) -> bool {
        let steps = self.cells.0.saturating_sub(1);
        !self.is_broken && self.cells.0 >= FEWEST_ROWS && self.steps_of_one.0 >= steps - steps / 10
    }
}

/// Whether a column's cells all differ.
#[derive(Clone, Copy, Default)]
pub(super) struct Uniqueness {
    different: u32,
    repeats: bool,
    is_truncated: bool,
}

impl Uniqueness {
    pub fn add(&mut self, column: usize, cell: &str, remembered: &mut HashSet<u64>) {
        if self.repeats {
            return;
        }
        let hash = Fingerprint::default().number(column as u64).text(cell).value();
        self.repeats = remembered.contains(&hash);
        if remembered.len() < MOST_REMEMBERED {
            self.different += u32::from(remembered.insert(hash));
        } else {
            self.is_truncated = true;
        }
    }

    pub fn never_repeats(self) -> bool {
        let fewest = if self.is_truncated { ENOUGH_DIFFERENT } else { FEWEST_ROWS };
        !self.repeats && self.different >= fewest
    }
}
