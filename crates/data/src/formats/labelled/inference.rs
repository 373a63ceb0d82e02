//! Decides from all of a file's labels what they are.

use std::collections::{BTreeMap, BTreeSet};

use super::LabelType;
use super::labels::{Labels, number};
use crate::formats::rows::{label_key, sort_labels};
use crate::io::quoted;

const MOST_LABELS: usize = 20_000;
/// So few whole numbers are classes, even if there are gaps between them.
const FEW_NUMBERS: usize = 20;

#[derive(Default)]
pub(super) struct LabelCounts {
    /// For each label's key, how often each spelling occurs.
    spellings: BTreeMap<String, BTreeMap<String, usize>>,
    rows: usize,
    lists: usize,
    numbers: usize,
    has_fraction: bool,
    has_too_many: bool,
    /// The fewest labels in a row.
    fewest: Option<usize>,
}

impl LabelCounts {
    pub fn add(&mut self, labels: &Labels) {
        let names = labels.names();
        self.rows += 1;
        self.lists += usize::from(!matches!(labels, Labels::One(_)));
        self.fewest = Some(self.fewest.map_or(names.len(), |fewest| fewest.min(names.len())));
        for name in names {
            self.numbers += usize::from(number(name).is_some());
            self.has_fraction |= number(name).is_some_and(|value| value.fract() != 0.0);
            let key = label_key(name);
            if self.spellings.len() >= MOST_LABELS && !self.spellings.contains_key(&key) {
                self.has_too_many = true;
                continue;
            }
            *self.spellings.entry(key).or_default().entry(name.clone()).or_default() += 1;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// The type, where the labels leave no real doubt.
    pub fn label_type(&self) -> Result<LabelType, String> {
        let (count, are_numbers) = (self.spellings.len(), 2 * self.numbers > self.rows);
        if 2 * self.lists > self.rows {
            return Ok(LabelType::Several);
        } else if are_numbers && self.has_fraction {
            return Ok(LabelType::Number);
        }
        if let Some((label, separator)) = self.joined_label() {
            return Err(format!(
                "the label {} may be several. If so, pass --label-separator '{separator}', and if not, \
                 --label-type class. A number needs a decimal point",
                quoted(label)
            ));
        }
        let is_id = |name: &String| name.parse().is_ok_and(|id: usize| id <= count + count / 10);
        if are_numbers && count > FEW_NUMBERS && !self.spellings.keys().all(is_id) {
            return Err(format!(
                "the labels are {count} whole numbers. Pass --label-type number to predict a number, \
                 or --label-type class if they name classes"
            ));
        } else if self.rows >= 20 && 4 * count > 3 * self.rows {
            return Err(format!(
                "{} rows have {count} different labels. Check --label-column, or pass --label-type class",
                self.rows
            ));
        }
        Ok(LabelType::Class)
    }

    /// Each label in its commonest spelling, sorted. Numbers are sorted by their values.
    pub fn names(&self, label_type: LabelType) -> Result<Vec<String>, String> {
        let commonest = |spellings: &BTreeMap<String, usize>| {
            spellings.iter().max_by_key(|(_, count)| **count).map(|(name, _)| name.clone())
        };
        let mut names = Vec::from_iter(self.spellings.values().filter_map(commonest));
        sort_labels(&mut names);
        match &names[..] {
            [] => Err("no row has a label".into()),
            [only] => Err(format!(
                "the only label is {}, so there is nothing to tell apart. Add rows with other labels, \
                 or check --label-column",
                quoted(only)
            )),
            _ if label_type == LabelType::Number => Ok(names),
            _ if self.has_too_many => {
                Err(format!("there are over {MOST_LABELS} labels. Check --label-column"))
            }
            _ if self.fewest == Some(names.len()) => {
                Err("every row has every label. List only the labels that apply".into())
            }
            _ => Ok(names),
        }
    }

    /// The spellings of each label that has more than one.
    pub fn merged(&self) -> impl Iterator<Item = String> {
        let several = self.spellings.values().filter(|spellings| spellings.len() > 1);
        several.map(|own| Vec::from_iter(own.keys().take(4).map(|name| quoted(name))).join(" and "))
    }

    /// Whether these are the labels, in any order and case.
    pub fn are(&self, labels: &[String]) -> bool {
        let keys = BTreeSet::from_iter(labels.iter().map(|label| label_key(label)));
        keys.len() == labels.len() && keys.iter().eq(self.spellings.keys())
    }

    /// A label that is other labels, or numbers, with a separator between them.
    fn joined_label(&self) -> Option<(&str, char)> {
        let is_label =
            |part: &str| self.spellings.contains_key(part.trim()) || number(part).is_some();
        self.spellings.keys().find_map(|label| {
            let joins = |&mark: &char| label.contains(mark) && label.split(mark).any(is_label);
            [',', ';', '|'].into_iter().find(joins).map(|mark| (label.as_str(), mark))
        })
    }
}
