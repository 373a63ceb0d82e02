//! Sums over targets, and their means.

use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) const LOSS: &str = "loss";
pub(crate) const ACCURACY: &str = "accuracy";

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

/// The loss and the task's metrics, each a mean over all targets, however they were batched.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Metrics {
    targets: u64,
    sums: Vec<(String, StoredFloat)>,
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
        self.sums.iter().map(|(name, sum)| (name.as_str(), sum.0 / self.targets as f64))
    }

    /// The number of targets that the means are over.
    pub fn targets(&self) -> u64 {
        self.targets
    }

    pub(crate) fn of<'a>(targets: usize, sums: impl IntoIterator<Item = (&'a str, f64)>) -> Self {
        let mut metrics = Self { targets: targets as u64, sums: Vec::new() };
        sums.into_iter().for_each(|(name, sum)| metrics.add_sum(name, sum));
        metrics
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.targets += other.targets;
        other.sums.iter().for_each(|(name, sum)| self.add_sum(name, sum.0));
    }

    /// Appends other metrics, whose means may be over another number of targets.
    pub(crate) fn extended_with(mut self, others: &Self) -> Self {
        let targets = self.targets as f64;
        self.sums
            .extend(others.iter().map(|(name, mean)| (name.into(), StoredFloat(mean * targets))));
        self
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
