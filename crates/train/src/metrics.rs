//! Sums over targets, and their means and ratios.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::confusions::{Confusions, Mistake};

pub(crate) const LOSS: &str = "loss";
pub(crate) const ACCURACY: &str = "accuracy";
pub(crate) const PRECISION: &str = "precision";
pub(crate) const RECALL: &str = "recall";
pub(crate) const F1: &str = "f1";

/// A float that is stored as text, since JSON has no NaN or infinity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct StoredFloat(pub f64);

impl From<StoredFloat> for String {
    fn from(number: StoredFloat) -> Self {
        format!("{:?}", number.0)
    }
}

impl TryFrom<String> for StoredFloat {
    type Error = std::num::ParseFloatError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

/// What a sum is a part of.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    Mean,
    Numerator,
    Denominator,
}

/// The counts of each class that has occurred as a label or as an answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClassCounts(pub BTreeMap<u32, Counts>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub correct: u64,
    pub answers: u64,
    pub labels: u64,
}

impl ClassCounts {
    /// Each metric's unweighted mean over the classes.
    fn averages(&self) -> [(&'static str, f64); 3] {
        let mean = |of_class: fn(&Counts) -> [u64; 2]| {
            let each = self.0.values().map(|own| ratio(of_class(own).map(|count| count as f64)));
            ratio([each.sum(), self.0.len() as f64])
        };
        [
            (PRECISION, mean(|own| [own.correct, own.answers])),
            (RECALL, mean(|own| [own.correct, own.labels])),
            (F1, mean(|own| [2 * own.correct, own.answers + own.labels])),
        ]
    }
}

/// Zero if the denominator is, as in scikit-learn.
fn ratio([numerator, denominator]: [f64; 2]) -> f64 {
    if denominator == 0.0 { 0.0 } else { numerator / denominator }
}

/// The loss and the task's metrics, each a mean over all targets or a ratio of sums over them,
/// however they were batched.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Metrics {
    targets: u64,
    sums: Vec<(String, StoredFloat)>,
    /// Each one's numerator and denominator.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ratios: Vec<(String, [StoredFloat; 2])>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    classes: Option<ClassCounts>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    confusions: Option<Confusions>,
    /// What is left of the confusions when the metrics are finished.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    mistakes: Vec<Mistake>,
}

impl Metrics {
    /// Metrics from means over `targets` targets, for a [`validator`](crate::Trainer::validator).
    pub fn from_means<'a>(targets: usize, means: impl IntoIterator<Item = (&'a str, f64)>) -> Self {
        Self::of(targets, means.into_iter().map(|(name, mean)| (name, mean * targets as f64)))
    }

    /// The mean loss; NaN if there were no targets.
    pub fn loss(&self) -> f64 {
        self.get(LOSS).unwrap_or(f64::NAN)
    }

    /// `e` to the power of the loss, which for a language model is its perplexity.
    pub fn perplexity(&self) -> f64 {
        self.loss().exp()
    }

    /// The share of correct answers, 0 to 1, for a task that has them.
    pub fn accuracy(&self) -> Option<f64> {
        self.get(ACCURACY)
    }

    /// The metric with this name, such as `loss`.
    pub fn get(&self, name: &str) -> Option<f64> {
        self.iter().find_map(|(own, mean)| (own == name).then_some(mean))
    }

    /// Each metric with its name, the loss first.
    pub fn iter(&self) -> impl Iterator<Item = (&str, f64)> {
        let means = self.sums.iter().map(|(name, sum)| (&name[..], sum.0 / self.targets as f64));
        let ratios =
            self.ratios.iter().map(|(name, sums)| (&name[..], ratio(sums.map(|sum| sum.0))));
        means
            .chain(ratios)
            .chain(self.classes.iter().flat_map(|own| -> [(&str, f64); 3] { own.averages() }))
            .chain(self.confusions.iter().map(|own| (F1, own.macro_f1())))
    }

    /// The number of targets that the means are over.
    pub fn targets(&self) -> u64 {
        self.targets
    }

    pub(crate) fn of<'a>(targets: usize, sums: impl IntoIterator<Item = (&'a str, f64)>) -> Self {
        let mut metrics = Self { targets: targets as u64, ..Self::default() };
        sums.into_iter().for_each(|(name, sum)| metrics.add_sum(name, sum));
        metrics
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.targets += other.targets;
        other.sums.iter().for_each(|(name, sum)| self.add_sum(name, sum.0));
        other.ratios.iter().for_each(|(name, sums)| self.add_ratio(name, sums.map(|sum| sum.0)));
        other.classes.iter().for_each(|classes| self.add_classes(classes));
        other.confusions.iter().for_each(|confusions| self.add_confusions(confusions));
    }

    pub(crate) fn add_confusions(&mut self, more: &Confusions) {
        self.confusions.get_or_insert_default().add(more);
    }

    pub(crate) fn mistakes(&self) -> &[Mistake] {
        &self.mistakes
    }

    pub(crate) fn add_part(&mut self, name: &str, role: Role, sum: f64) {
        match role {
            Role::Mean => self.add_sum(name, sum),
            Role::Numerator => self.add_ratio(name, [sum, 0.0]),
            Role::Denominator => self.add_ratio(name, [0.0, sum]),
        }
    }

    /// The same sums, as those of so many targets.
    pub(crate) fn over(self, targets: usize) -> Self {
        Self { targets: targets as u64, ..self }
    }

    pub(crate) fn add_classes(&mut self, more: &ClassCounts) {
        let classes = self.classes.get_or_insert_default();
        for (&class, more) in &more.0 {
            let own = classes.0.entry(class).or_default();
            own.correct += more.correct;
            own.answers += more.answers;
            own.labels += more.labels;
        }
    }

    /// The same values without each class's counts, which checkpoints would keep for every epoch.
    /// Nothing may be added afterwards.
    pub(crate) fn finished(mut self) -> Self {
        for (name, average) in self.classes.take().iter().flat_map(ClassCounts::averages) {
            self.add_ratio(name, [average, 1.0]);
        }
        if let Some(confusions) = self.confusions.take() {
            self.add_ratio(F1, [confusions.macro_f1(), 1.0]);
            self.mistakes = confusions.mistakes();
        }
        self
    }

    /// Appends other metrics, whose means may be over another number of targets.
    pub(crate) fn extended_with(mut self, others: &Self) -> Self {
        let targets = self.targets as f64;
        self.sums
            .extend(others.iter().map(|(name, mean)| (name.into(), StoredFloat(mean * targets))));
        self
    }

    fn add_ratio(&mut self, name: &str, more: [f64; 2]) {
        match self.ratios.iter_mut().find(|(own, _)| own == name) {
            Some((_, sums)) => sums.iter_mut().zip(more).for_each(|(sum, more)| sum.0 += more),
            None => self.ratios.push((name.into(), more.map(StoredFloat))),
        }
    }

    fn add_sum(&mut self, name: &str, addition: f64) {
        match self.sums.iter_mut().find(|(own, _)| own == name) {
            Some((_, sum)) => sum.0 += addition,
            None => self.sums.push((name.into(), StoredFloat(addition))),
        }
    }
}

/// Prints as `loss 2.3026, accuracy 0.1000`.
impl fmt::Display for Metrics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |(name, mean): (&str, f64)| match mean != 0.0 && mean.abs() < 1e-3 {
            true => format!("{name} {mean:.2e}"),
            false => format!("{name} {mean:.4}"),
        };
        formatter.pad(&Vec::from_iter(self.iter().map(show)).join(", "))
    }
}
