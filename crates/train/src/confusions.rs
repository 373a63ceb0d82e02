//! How often each label got each answer.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Stands for no label, or no answer.
const NONE: u32 = u32::MAX;
const KEPT_MISTAKES: usize = 10;

/// A sparse confusion matrix: by label, and then by answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Confusions(BTreeMap<u32, BTreeMap<u32, u64>>);

/// Examples of one class that were taken for another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mistake {
    pub label: u32,
    pub answer: u32,
    pub count: u64,
    /// All examples with this label.
    pub labels: u64,
}

impl Confusions {
    pub fn count(&mut self, label: Option<u32>, answer: Option<u32>) {
        self.add_cell(label.unwrap_or(NONE), answer.unwrap_or(NONE), 1);
    }

    pub fn add(&mut self, more: &Self) {
        more.cells().for_each(|(label, answer, count)| self.add_cell(label, answer, count));
    }

    /// From 0 to 100, over the classes that occur as a label or as an answer.
    pub fn macro_f1(&self) -> f64 {
        // For each class: twice its right answers, and its labels plus its answers.
        let mut classes = BTreeMap::<u32, [u64; 2]>::new();
        for (label, answer, count) in self.cells() {
            for class in [label, answer].into_iter().filter(|&class| class != NONE) {
                let [right, all] = classes.entry(class).or_default();
                *right += count * u64::from(label == answer);
                *all += count;
            }
        }
        let each = classes.values().map(|&[right, all]| right as f64 / all as f64);
        100.0 * each.fold(0.0, |sum, own| sum + own) / classes.len().max(1) as f64
    }

    /// The commonest, most first.
    pub fn mistakes(&self) -> Vec<Mistake> {
        let wrong =
            self.cells().filter(|&(label, answer, _)| label != answer && label.max(answer) != NONE);
        let mut wrong = Vec::from_iter(wrong);
        wrong.sort_by_key(|&(.., count)| std::cmp::Reverse(count));
        let mistake = |(label, answer, count)| Mistake {
            label,
            answer,
            count,
            labels: self.0[&label].values().sum(),
        };
        wrong.into_iter().take(KEPT_MISTAKES).map(mistake).collect()
    }

    fn add_cell(&mut self, label: u32, answer: u32, count: u64) {
        *self.0.entry(label).or_default().entry(answer).or_default() += count;
    }

    fn cells(&self) -> impl Iterator<Item = (u32, u32, u64)> {
        self.0.iter().flat_map(|(&label, row)| {
            row.iter().map(move |(&answer, &count)| (label, answer, count))
        })
    }
}
