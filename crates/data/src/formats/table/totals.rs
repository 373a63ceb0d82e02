//! Finds the rows that sum up other rows.

use super::rows::Row;

const SUMS: [&str; 17] = [
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sum",
    "summe",
    "gesamt",
    "totaal",
    "totale",
    "Итого",
    "합계",
    "合计",
    "总计",
    "小计",
    "合計",
    "總計",
    "小計",
];
const MEANS: [&str; 7] =
    ["average", "mean", "mittelwert", "durchschnitt", "moyenne", "平均", "平均值"];
/// In a shorter table, any word may come only once.
const FEWEST_ROWS: usize = 5;
/// The last rows, among which a total, a mean and a note may stand in any order.
const FOOT_ROWS: usize = 3;
/// The rows may have been rounded after they were summed.
const ROUNDING: f64 = 1e-3;

/// The first filled cell's column, and its place among the words that start such rows.
fn heading(row: &Row) -> Option<(usize, usize)> {
    let (column, cell) = row.cells().enumerate().find(|(_, cell)| !cell.is_empty())?;
    let cell = cell.trim_end_matches([':', '：']);
    Some((column, SUMS.iter().chain(&MEANS).position(|word| cell.eq_ignore_ascii_case(word))?))
}

/// Whether a cell is like `Total`, `Bonn total` or `北京小计`.
fn speaks_of_sum(cell: &str) -> bool {
    let is_sum = |part: &str, word: &str| {
        part.eq_ignore_ascii_case(word) || (!word.is_ascii() && part.ends_with(word))
    };
    cell.split(|found: char| !found.is_alphanumeric())
        .any(|part| SUMS.iter().any(|word| is_sum(part, word)))
}

/// How many rows a file has, and how many start with each of the words.
#[derive(Clone, Copy, Default)]
pub(super) struct Headings {
    pub rows: usize,
    counts: [usize; SUMS.len() + MEANS.len()],
}

impl Headings {
    pub fn add(&mut self, row: &Row) {
        self.rows += 1;
        if let Some((_, word)) = heading(row) {
            self.counts[word] += 1;
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Sum {
    total: f64,
    largest: f64,
}

impl Sum {
    fn add(&mut self, value: f64) {
        *self = Self { total: self.total + value, largest: self.largest.max(value.abs()) };
    }

    /// Whether `value` is the sum, and that is more than `times` the largest of its terms.
    fn is(self, value: f64, times: f64) -> bool {
        let size = self.total.abs();
        size > times * self.largest && (value - self.total).abs() <= ROUNDING * size
    }
}

/// Follows one file's rows.
pub(super) struct Totals {
    headings: Headings,
    /// For each column, the sum of all rows so far and of those since the last subtotal.
    sums: Vec<[Sum; 2]>,
}

impl Totals {
    pub fn new(headings: Headings, columns: usize) -> Self {
        Self { headings, sums: vec![Default::default(); columns] }
    }

    /// The column of a word such as `Total` that starts only this row, at the table's top or foot.
    pub fn lone_heading(&self, row: &Row, index: usize) -> Option<usize> {
        let Headings { rows, counts } = &self.headings;
        let is_foot = index + FOOT_ROWS >= *rows;
        let (column, word) =
            (*rows >= FEWEST_ROWS && (index == 0 || is_foot)).then(|| heading(row))??;
        (counts[word] == 1 && (is_foot || column == 0)).then_some(column)
    }

    /// Whether the row's numbers are sums of those above: one of them if the row says so, and
    /// otherwise half of them, at the table's foot. If not, they are added to the sums.
    pub fn adds_up(
        &mut self,
        row: &Row,
        index: usize,
        numbers: impl Iterator<Item = (usize, f64)> + Clone,
    ) -> bool {
        let matches = |times| {
            let is_sum = |&(place, value): &(usize, f64)| {
                self.sums[place].iter().any(|sum| sum.is(value, times))
            };
            numbers.clone().filter(is_sum).count()
        };
        let is_foot = index + FOOT_ROWS >= self.headings.rows && index >= FEWEST_ROWS;
        let adds_up = matches(1.0) > 0
            && (row.cells().any(speaks_of_sum)
                || (is_foot && 2 * matches(2.0) >= numbers.clone().count()));
        for (place, value) in numbers {
            match adds_up {
                true => self.sums[place][1] = Sum::default(),
                false => self.sums[place].iter_mut().for_each(|sum| sum.add(value)),
            }
        }
        adds_up
    }
}
