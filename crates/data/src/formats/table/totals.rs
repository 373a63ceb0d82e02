//! Detects rows that hold totals of other rows.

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
const FOOTER_ROWS: usize = 3;
/// The rows may have been rounded after they were summed.
const ROUNDING: f64 = 1e-3;

/// The column of the first filled cell and its index in `SUMS` and `MEANS`, if it is such a word.
fn total_word(row: &Row) -> Option<(usize, usize)> {
    let (column, cell) = row.cells().enumerate().find(|(_, cell)| !cell.is_empty())?;
    let cell = cell.trim_end_matches([':', '：']);
    Some((column, SUMS.iter().chain(&MEANS).position(|word| cell.eq_ignore_ascii_case(word))?))
}

/// Whether a cell is like `Total`, `Bonn total` or `北京小计`.
fn mentions_sum(cell: &str) -> bool {
    let is_sum = |part: &str, word: &str| {
        part.eq_ignore_ascii_case(word) || (!word.is_ascii() && part.ends_with(word))
    };
    cell.split(|found: char| !found.is_alphanumeric())
        .any(|part| SUMS.iter().any(|word| is_sum(part, word)))
}

/// How many rows a file has, and how many start with each word of `SUMS` and `MEANS`.
#[derive(Clone, Copy, Default)]
pub(super) struct TotalWords {
    pub rows: usize,
    counts: [usize; SUMS.len() + MEANS.len()],
}

impl TotalWords {
    pub fn add(&mut self, row: &Row) {
        self.rows += 1;
        if let Some((_, word)) = total_word(row) {
            self.counts[word] += 1;
        }
    }
}

/// A running sum, and the largest magnitude among its terms.
#[derive(Clone, Copy, Default)]
struct Sum {
    total: f64,
    largest: f64,
}

impl Sum {
    fn add(&mut self, value: f64) {
        *self = Self { total: self.total + value, largest: self.largest.max(value.abs()) };
    }

    /// Whether `value` equals the sum, and the sum exceeds `times` its largest term.
    fn is(self, value: f64, times: f64) -> bool {
        let size = self.total.abs();
        size > times * self.largest && (value - self.total).abs() <= ROUNDING * size
    }
}

/// The running sums of one file's columns.
pub(super) struct Totals {
    total_words: TotalWords,
    /// For each column, the sum of all rows so far and of those since the last subtotal.
    sums: Vec<[Sum; 2]>,
}

impl Totals {
    pub fn new(total_words: TotalWords, columns: usize) -> Self {
        Self { total_words, sums: vec![Default::default(); columns] }
    }

    /// The column of a word such as `Total` that starts only this row, at the top or bottom.
    pub fn total_word_column(&self, row: &Row, row_index: usize) -> Option<usize> {
        let TotalWords { rows, counts } = &self.total_words;
        let is_footer = row_index + FOOTER_ROWS >= *rows;
        let (column, word) =
            (*rows >= FEWEST_ROWS && (row_index == 0 || is_footer)).then(|| total_word(row))??;
        (counts[word] == 1 && (is_footer || column == 0)).then_some(column)
    }

    /// Whether the row holds totals: one number that is a sum if the row mentions one, or else half
    /// of its numbers at the table's bottom. Any other row is added to the running sums.
    pub fn adds_up(
        &mut self,
        row: &Row,
        row_index: usize,
        numbers: impl Iterator<Item = (usize, f64)> + Clone,
    ) -> bool {
        let matches = |times| {
            let is_sum = |&(index, value): &(usize, f64)| {
                self.sums[index].iter().any(|sum| sum.is(value, times))
            };
            numbers.clone().filter(is_sum).count()
        };
        let is_footer =
            row_index + FOOTER_ROWS >= self.total_words.rows && row_index >= FEWEST_ROWS;
        let adds_up = matches(1.0) > 0
            && (row.cells().any(mentions_sum)
                || (is_footer && 2 * matches(2.0) >= numbers.clone().count()));
        for (index, value) in numbers {
            match adds_up {
                true => self.sums[index][1] = Sum::default(),
                false => self.sums[index].iter_mut().for_each(|sum| sum.add(value)),
            }
        }
        adds_up
    }
}
