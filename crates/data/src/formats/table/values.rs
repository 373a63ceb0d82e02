//! Checks the cells of a schema's columns, and turns them into numbers.

use std::borrow::Cow;
use std::collections::HashSet;

use super::categories::{COLUMN_LIMIT, CategoryIndex, TABLE_LIMIT, TEXT_LIMIT_BYTES};
use super::cells::is_numeric;
use super::schema::{Column, Kind, Schema};
use super::version::Version;
use crate::io::{normal_form, quoted};

/// Stands in a record for a category that the schema does not have.
pub(super) const UNSEEN: f64 = -1.0;

/// A valid cell.
pub(super) enum CellValue<'a> {
    Number(f64),
    Word(Cow<'a, str>),
    Missing,
}

/// Parses cells. Columns are identified by their index in the schema: the features, then the label.
pub(super) struct CellReader {
    pub schema: Schema,
    words: CategoryIndex,
    /// Whether the schema was given, so that no word may be added.
    pub is_fixed: bool,
    /// The columns that the user declared to hold categories, which are taken as they are spelt.
    pub declared: HashSet<usize>,
}

impl CellReader {
    pub fn new(schema: Schema, is_fixed: bool, declared: HashSet<usize>) -> Self {
        Self { words: CategoryIndex::of(&schema), schema, is_fixed, declared }
    }

    pub fn knows(&self, index: usize, word: &str) -> bool {
        self.words.id(index, word).is_some()
    }

    /// Checks a cell. Nothing is learnt yet, since a later cell may spoil the row.
    pub fn check<'a>(
        &self,
        index: usize,
        cell: &'a str,
        decimal_comma: bool,
    ) -> Result<CellValue<'a>, String> {
        let (column, version) = (self.schema.column(index), self.schema.version);
        let learns_any = || !self.is_fixed && self.declared.contains(&index);
        let is_word = || !cell.is_empty() && (learns_any() || self.knows(index, cell));
        if version.is_missing(cell) && !is_word() {
            if self.schema.imputes() && index < self.schema.features.len() {
                return Ok(CellValue::Missing);
            }
            let found = if cell.is_empty() { "an empty cell".to_owned() } else { quoted(cell) };
            return Err(format!("{} has no value (found {found})", column.title()));
        }
        let number = || {
            let number = version.number(cell, decimal_comma);
            number.ok_or_else(|| not_a_number(column, cell, decimal_comma))
        };
        let word = match column.kind {
            Kind::Number => return number().map(CellValue::Number),
            // Adding zero makes -0 and 0 one class.
            Kind::NumberClass => Cow::Owned((number()? + 0.0).to_string()),
            Kind::Category | Kind::WordClass => normal_form(cell),
        };
        if self.is_fixed && !self.knows(index, &word) {
            if let Some(known) = self.near_duplicate(index, &word) {
                let (title, word, known) = (column.title(), quoted(&word), quoted(known));
                return Err(format!("{title} has {word}, but training spelt it {known}"));
            }
            if column.kind != Kind::Category {
                let (title, class) = (column.title(), quoted(cell));
                return Err(format!("{title} has the class {class}, which training did not"));
            }
        }
        Ok(CellValue::Word(word))
    }

    /// The number, the word's id, or NaN if missing. An error is about the whole table.
    pub fn accept(&mut self, index: usize, value: &CellValue) -> Result<f64, String> {
        let word = match value {
            CellValue::Number(number) => return Ok(*number),
            CellValue::Missing => return Ok(f64::NAN),
            CellValue::Word(word) => word,
        };
        match self.words.id(index, word) {
            Some(id) => Ok(id.into()),
            None if self.is_fixed => Ok(UNSEEN),
            None => self.learn(index, word).map(f64::from),
        }
    }

    fn learn(&mut self, index: usize, word: &str) -> Result<u32, String> {
        let column = self.schema.column(index);
        // This is not a bad row to skip, since the typo may equally be the earlier spelling.
        if let Some(known) = self.near_duplicate(index, word) {
            return Err(format!(
                "{} has {}, and before it {}. Spell them alike or, if they do differ, pass {}",
                column.title(),
                quoted(word),
                quoted(known),
                column.flag("--categories")
            ));
        }
        if column.words.len() == COLUMN_LIMIT {
            let (title, advice) = (column.title(), column.advice());
            return Err(format!("{title} has more than {COLUMN_LIMIT} different values. {advice}"));
        }
        let id = column.words.len() as u32;
        self.words.insert(index, word, id);
        self.schema.add_word(index, word);
        if self.schema.version == Version::Two && self.words.is_over_limit() {
            let size = |it: &Column| it.words.iter().map(|word| word.len()).sum::<usize>();
            let largest = self.schema.columns().max_by_key(size).unwrap_or(self.schema.column(0));
            return Err(format!(
                "the table's categories are over the limit of {TABLE_LIMIT} values or \
                 {TEXT_LIMIT_BYTES} bytes, and most are in {}. {}",
                largest.title(),
                largest.advice()
            ));
        }
        Ok(id)
    }

    fn near_duplicate(&self, index: usize, word: &str) -> Option<&str> {
        if self.schema.version == Version::One || self.declared.contains(&index) {
            return None;
        }
        let id = self.words.near_duplicate(index, word)?;
        self.schema.column(index).words.get(id as usize).map(String::as_str)
    }
}

fn not_a_number(column: Column, cell: &str, decimal_comma: bool) -> String {
    let expected = match (is_numeric(cell), decimal_comma) {
        (false, _) => "a number, as in its other rows",
        (true, false) => "a plain number such as 1234.5, with no unit",
        (true, true) => "a plain number such as 1234,5, with no unit",
    };
    format!(
        "{} has {}, but needs {expected} (unless it is named in --ignore or --categories)",
        column.title(),
        quoted(cell)
    )
}
