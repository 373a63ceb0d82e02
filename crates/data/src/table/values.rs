//! Turns the cells of one column into numbers.

use std::borrow::Cow;
use std::collections::HashMap;

use super::cells::{is_missing, is_numeric, number};
use crate::input::{loose_form, normal_form, quoted};

/// More categories or classes than this are identifiers or measurements, and would fill memory.
pub(super) const VALUE_LIMIT: usize = 10_000;
/// Stands for a category that the schema does not have.
const UNSEEN: f64 = -1.0;

/// A sound cell.
pub(super) enum Value<'a> {
    Number(f64),
    Word(Cow<'a, str>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Number,
    Category,
    NumberClass,
    WordClass,
}

/// How messages name a column.
pub(super) fn title(name: Option<&str>, column: usize) -> String {
    format!("column {}", name.map_or_else(|| (column + 1).to_string(), quoted))
}

pub(super) struct ColumnReader {
    kind: Kind,
    pub title: String,
    /// Whether the user declared it to hold categories, so that `NA` is one like any other.
    pub declared: bool,
    /// The words, in the order of their ids.
    pub words: Vec<String>,
    ids: HashMap<String, usize>,
    /// Whether the words came from a schema, so that none may be added.
    fixed: bool,
    first_unseen: Option<String>,
}

impl ColumnReader {
    /// A reader that learns its words, unless it is given some.
    pub fn new(kind: Kind, name: Option<&str>, column: usize, words: &[String]) -> Self {
        Self {
            kind,
            title: title(name, column),
            declared: false,
            words: words.to_vec(),
            ids: words.iter().cloned().zip(0..).collect(),
            fixed: !words.is_empty(),
            first_unseen: None,
        }
    }

    /// Checks a cell. Nothing is learnt yet, since a later cell may spoil the row.
    pub fn check<'a>(&self, cell: &'a str, decimal_comma: bool) -> Result<Value<'a>, String> {
        let title = &self.title;
        let is_word = || !cell.is_empty() && (self.declared || self.ids.contains_key(cell));
        if is_missing(cell) && !is_word() {
            let found = if cell.is_empty() { "an empty cell".to_owned() } else { quoted(cell) };
            return Err(format!("{title} has no value (found {found})"));
        }
        let number =
            || number(cell, decimal_comma).ok_or_else(|| self.not_a_number(cell, decimal_comma));
        let word = match self.kind {
            Kind::Number => return number().map(Value::Number),
            Kind::Category => return Ok(Value::Word(normal_form(cell))),
            // Adding zero makes -0 and 0 one class.
            Kind::NumberClass => Cow::Owned((number()? + 0.0).to_string()),
            Kind::WordClass => normal_form(cell),
        };
        if self.fixed && !self.ids.contains_key(&*word) {
            return Err(format!("{title} has the class {}, which training did not", quoted(cell)));
        }
        Ok(Value::Word(word))
    }

    /// The number itself, or the word's id.
    pub fn accept(&mut self, value: Value) -> f64 {
        let word = match value {
            Value::Number(number) => return number,
            Value::Word(word) => word,
        };
        if let Some(&id) = self.ids.get(&*word) {
            return id as f64;
        }
        if self.fixed {
            self.first_unseen.get_or_insert_with(|| word.into_owned());
            return UNSEEN;
        }
        self.ids.insert(word.to_string(), self.words.len());
        self.words.push(word.into_owned());
        (self.words.len() - 1) as f64
    }

    pub fn is_overfull(&self) -> bool {
        self.words.len() > VALUE_LIMIT
    }

    /// What to do about a column with too many different words.
    pub fn advice(&self) -> &'static str {
        match self.kind {
            Kind::Category => "If it holds names or measurements, leave it out or make it numbers",
            _ => "Check that it is the label (--label-column); to predict a number, use regression",
        }
    }

    /// What looks like a mistake, after `rows` rows.
    pub fn warning(&self, rows: usize) -> Option<String> {
        const FEWEST_TO_JUDGE: usize = 20;
        let (title, count) = (&self.title, self.words.len());
        if self.fixed {
            let word = quoted(self.first_unseen.as_ref()?);
            return Some(format!(
                "has categories in {title} that training did not, such as {word}. They count as none"
            ));
        }
        if rows >= FEWEST_TO_JUDGE && 2 * count > rows {
            return Some(format!(
                "has {count} different values in {rows} rows of {title}. {}",
                self.advice()
            ));
        }
        let is_fraction = |word: &String| word.contains('.');
        if self.kind == Kind::NumberClass && self.words.iter().any(is_fraction) {
            return Some(format!("has fractions as classes in {title}. {}", self.advice()));
        }
        let starts_as_number =
            |word: &String| word.trim_start_matches('-').starts_with(char::is_numeric);
        if self.kind == Kind::Category
            && !self.declared
            && count >= FEWEST_TO_JUDGE
            && self.words.iter().all(starts_as_number)
        {
            let word = quoted(&self.words[0]);
            return Some(format!(
                "has cells such as {word} in {title}, which were read as {count} categories. \
                 If they are measurements, remove the units"
            ));
        }
        let mut spellings = HashMap::new();
        self.words.iter().filter(|word| word.contains(char::is_alphabetic)).find_map(|word| {
            let (first, second) = (quoted(spellings.insert(loose_form(word), word)?), quoted(word));
            Some(format!(
                "has both {first} and {second} in {title}. They count as different values"
            ))
        })
    }

    fn not_a_number(&self, cell: &str, decimal_comma: bool) -> String {
        let expected = match (is_numeric(cell), decimal_comma) {
            (false, _) => "a number, as in its other rows",
            (true, false) => "a plain number such as 1234.5, with no unit or thousands separator",
            (true, true) => "a plain number such as 1234,5, with no unit or thousands separator",
        };
        format!(
            "{} has {}, but needs {expected} (unless it is left out or declared as categories)",
            self.title,
            quoted(cell)
        )
    }
}
