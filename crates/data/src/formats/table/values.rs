//! Checks the cells of a schema's columns, and turns them into numbers.

use std::borrow::Cow;
use std::collections::HashSet;

use super::categories::{COLUMN_LIMIT, TABLE_LIMIT, TEXT_LIMIT_BYTES, Words};
use super::cells::is_numeric;
use super::schema::{Column, Kind, Schema};
use super::version::Version;
use crate::io::{normal_form, quoted};

/// Stands in a record for a category that the schema does not have.
pub(super) const UNSEEN: f64 = -1.0;

/// A sound cell.
pub(super) enum Value<'a> {
    Number(f64),
    Word(Cow<'a, str>),
    Missing,
}

/// Columns go by their place in the schema: the features, and then the label.
pub(super) struct CellReader {
    pub schema: Schema,
    words: Words,
    /// Whether the schema was given, so that no word may be added.
    pub is_fixed: bool,
    /// The columns that the user declared to hold categories, which are taken as they are spelt.
    pub declared: HashSet<usize>,
}

impl CellReader {
    pub fn new(schema: Schema, is_fixed: bool, declared: HashSet<usize>) -> Self {
        Self { words: Words::of(&schema), schema, is_fixed, declared }
    }

    pub fn knows(&self, place: usize, word: &str) -> bool {
        self.words.id(place, word).is_some()
    }

    /// Checks a cell. Nothing is learnt yet, since a later cell may spoil the row.
    pub fn check<'a>(
        &self,
        place: usize,
        cell: &'a str,
        decimal_comma: bool,
    ) -> Result<Value<'a>, String> {
        let (column, version) = (self.schema.column(place), self.schema.version);
        let learns_any = || !self.is_fixed && self.declared.contains(&place);
        let is_word = || !cell.is_empty() && (learns_any() || self.knows(place, cell));
        if version.is_missing(cell) && !is_word() {
            if self.schema.fills_gaps() && place < self.schema.features.len() {
                return Ok(Value::Missing);
            }
            let found = if cell.is_empty() { "an empty cell".to_owned() } else { quoted(cell) };
            return Err(format!("{} has no value (found {found})", column.title()));
        }
        let number = || {
            let number = version.number(cell, decimal_comma);
            number.ok_or_else(|| not_a_number(column, cell, decimal_comma))
        };
        let word = match column.kind {
            Kind::Number => return number().map(Value::Number),
            // Adding zero makes -0 and 0 one class.
            Kind::NumberClass => Cow::Owned((number()? + 0.0).to_string()),
            Kind::Category | Kind::WordClass => normal_form(cell),
        };
        if self.is_fixed && !self.knows(place, &word) {
            if let Some(twin) = self.twin(place, &word) {
                let (title, word, twin) = (column.title(), quoted(&word), quoted(twin));
                return Err(format!("{title} has {word}, but training spelt it {twin}"));
            }
            if column.kind != Kind::Category {
                let (title, class) = (column.title(), quoted(cell));
                return Err(format!("{title} has the class {class}, which training did not"));
            }
        }
        Ok(Value::Word(word))
    }

    /// The number itself, the word's id, or NaN for a gap. An error is about the whole table.
    pub fn accept(&mut self, place: usize, value: &Value) -> Result<f64, String> {
        let word = match value {
            Value::Number(number) => return Ok(*number),
            Value::Missing => return Ok(f64::NAN),
            Value::Word(word) => word,
        };
        match self.words.id(place, word) {
            Some(id) => Ok(id.into()),
            None if self.is_fixed => Ok(UNSEEN),
            None => self.learn(place, word).map(f64::from),
        }
    }

    fn learn(&mut self, place: usize, word: &str) -> Result<u32, String> {
        let column = self.schema.column(place);
        // This is no bad row to skip, since the slip may as well be the spelling that came first.
        if let Some(twin) = self.twin(place, word) {
            return Err(format!(
                "{} has {}, and before it {}. Spell them alike or, if they do differ, pass {}",
                column.title(),
                quoted(word),
                quoted(twin),
                column.flag("--categories")
            ));
        }
        if column.words.len() == COLUMN_LIMIT {
            let (title, advice) = (column.title(), column.advice());
            return Err(format!("{title} has more than {COLUMN_LIMIT} different values. {advice}"));
        }
        let id = column.words.len() as u32;
        self.words.insert(place, word, id);
        self.schema.add_word(place, word);
        if self.schema.version == Version::Two && self.words.is_overfull() {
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

    fn twin(&self, place: usize, word: &str) -> Option<&str> {
        if self.schema.version == Version::One || self.declared.contains(&place) {
            return None;
        }
        let id = self.words.twin(place, word)?;
        self.schema.column(place).words.get(id as usize).map(String::as_str)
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
