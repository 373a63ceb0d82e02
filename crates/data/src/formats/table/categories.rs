//! Finds the ids of categories and classes, and detects columns that have too many.

use std::collections::HashMap;

use unicode_normalization_alignments::UnicodeNormalization;

use super::cells::starts_as_number;
use super::schema::{Column, Kind, Schema};
use crate::fingerprint::Fingerprint;
use crate::io::quoted;

/// More categories or classes than this in a column are identifiers or measurements.
pub(super) const COLUMN_LIMIT: usize = 10_000;
/// The limits on the categories of all columns together, which bound a scan's memory.
pub(super) const TABLE_LIMIT: usize = 200_000;
pub(super) const TEXT_LIMIT_BYTES: usize = 4 << 20;

/// An index of the words in a schema. It has only their hashes, so that no text is held twice.
#[derive(Default)]
pub(super) struct CategoryIndex {
    ids: HashMap<u64, u32>,
    by_folded_spelling: HashMap<u64, u32>,
    text_bytes: usize,
}

impl CategoryIndex {
    pub fn of(schema: &Schema) -> Self {
        let mut words = Self::default();
        for (index, column) in schema.columns().enumerate() {
            (0..).zip(column.words).for_each(|(id, word)| words.insert(index, word, id));
        }
        words
    }

    pub fn insert(&mut self, index: usize, word: &str, id: u32) {
        self.ids.insert(key(index, word), id);
        self.by_folded_spelling.extend(folded_key(index, word).map(|key| (key, id)));
        self.text_bytes += word.len();
    }

    pub fn id(&self, index: usize, word: &str) -> Option<u32> {
        self.ids.get(&key(index, word)).copied()
    }

    /// The id of a known word that is most likely `word` typed differently.
    pub fn near_duplicate(&self, index: usize, word: &str) -> Option<u32> {
        self.by_folded_spelling.get(&folded_key(index, word)?).copied()
    }

    pub fn is_over_limit(&self) -> bool {
        self.ids.len() > TABLE_LIMIT || self.text_bytes > TEXT_LIMIT_BYTES
    }
}

fn key(index: usize, word: &str) -> u64 {
    Fingerprint::default().number(index as u64).text(word).value()
}

/// Ignores case, width, spaces and a full stop. Signs count: `<15` and `A-` are not `>15` and `A`.
fn folded_key(index: usize, word: &str) -> Option<u64> {
    let characters = word.nfkc().flat_map(|(character, _)| character.to_lowercase());
    let spelling: String = characters.filter(|&it| !it.is_whitespace() && it != '_').collect();
    let spelling = spelling.trim_end_matches(['.', '。']);
    spelling.contains(char::is_alphabetic).then(|| key(index, spelling))
}

/// Fewer rows or values are too few to judge a column by.
const FEWEST_SAMPLES: usize = 20;

/// Checks a column that the user has not declared to hold categories. Returns a warning if it can
/// be trained on but the user may have meant something else.
pub(super) fn check_cardinality(column: Column, rows: usize) -> Result<Option<String>, String> {
    let (words, count) = (column.words, column.words.len());
    let (title, advice, declare) = (column.title(), column.advice(), column.flag("--categories"));
    let seldom_recur = rows >= FEWEST_SAMPLES && 2 * count > rows;
    if column.kind == Kind::Category {
        let measurements = Vec::from_iter(words.iter().filter(|word| starts_as_number(word)));
        if measurements.len() >= FEWEST_SAMPLES.max(count / 2) {
            let (first, ignore) = (quoted(measurements[0]), column.flag("--ignore"));
            return Err(format!(
                "{title} has {count} different values such as {first}, beside or with words. If \
                 they are measurements, remove the units and words. If not, pass {declare} or {ignore}"
            ));
        }
        let warning = format!("has {count} different values in {rows} rows of {title}. {advice}");
        return Ok(seldom_recur.then_some(warning));
    }
    let has_fractions =
        column.kind == Kind::NumberClass && words.iter().any(|word| word.contains('.'));
    if seldom_recur || (has_fractions && count >= FEWEST_SAMPLES) {
        return Err(format!(
            "the label, {title}, has {count} different values in {rows} rows. {advice}. \
             If they are all classes, pass {declare}"
        ));
    }
    Ok(has_fractions.then(|| format!("has fractions as classes in {title}. {advice}")))
}
