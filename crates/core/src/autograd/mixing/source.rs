//! What a tensor's elements are made from.

use std::sync::Arc;

use super::owners::Owners;
use super::{Mixing, Origin};

#[derive(Clone, Debug)]
pub(crate) enum Source {
    /// Made on the host, with the value if all elements are known to have it.
    Constant(Option<f64>),
    /// Each element is made from one example, or from none.
    Examples(Owners),
    /// Each element is a sum of terms. Such a sum can be split into micro-batches, as long as only
    /// adding and scaling follow. A function of weights alone is a sum with no example's term.
    Sum(Sum),
    Mixed(Mixing),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Sum {
    pub(super) terms: Vec<Term>,
    /// The total factor of the terms that belong to no example, and the last op on them.
    pub(super) unowned: Option<(f64, Origin)>,
}

/// A sum of values that each belong to one example.
#[derive(Clone, Debug)]
pub(super) struct Term {
    pub examples: Arc<[u32]>,
    pub summed_by: Origin,
    /// What the sum has been multiplied by. NaN if that is not known.
    pub factor: f64,
    pub scaled_by: Origin,
}

impl Term {
    pub fn new(examples: Arc<[u32]>, origin: &Origin) -> Self {
        // One example's values may have been scaled before they counted as a sum.
        let factor = if examples.len() > 1 { 1.0 } else { f64::NAN };
        Self { examples, summed_by: origin.clone(), factor, scaled_by: origin.clone() }
    }
}

impl Sum {
    pub(super) fn scaled(mut self, factor: f64, origin: &Origin) -> Self {
        for term in self.terms.iter_mut().filter(|_| factor != 1.0) {
            (term.factor, term.scaled_by) = (term.factor * factor.abs(), origin.clone());
        }
        self.with_unowned_times(if factor.is_nan() { 1.0 } else { factor.abs() }, origin)
    }

    pub(super) fn with_unowned_times(self, times: f64, origin: &Origin) -> Self {
        Self { unowned: self.unowned.map(|(count, _)| (count * times, origin.clone())), ..self }
    }

    pub(super) fn plus(mut self, other: Self, origin: &Origin) -> Self {
        self.terms.extend(other.terms);
        self.unowned = match (self.unowned, other.unowned) {
            (Some((one, _)), Some((other, _))) => Some((one + other, origin.clone())),
            (one, other) => one.or(other).map(|(count, _)| (count, origin.clone())),
        };
        self
    }
}

impl Source {
    pub fn weights(origin: &Origin) -> Self {
        Self::Sum(Sum { terms: Vec::new(), unowned: Some((1.0, origin.clone())) })
    }

    /// The source as input of a nonlinear op. Only such an op makes a sum over examples mix them.
    pub(super) fn collapsed(self) -> Self {
        let Self::Sum(Sum { terms, unowned }) = self else { return self };
        let Some(first) = terms.first() else {
            return unowned.map_or(Self::Constant(None), |(_, origin)| Self::weights(&origin));
        };
        match terms.iter().find(|term| *term.examples != first.examples[..1]) {
            Some(term) => Self::Mixed(term.summed_by.combining()),
            None => Self::Examples(Owners::uniform(first.examples[0])),
        }
    }

    pub fn is_of_examples(&self) -> bool {
        match self {
            Self::Constant(_) => false,
            Self::Sum(sum) => !sum.terms.is_empty(),
            Self::Examples(_) | Self::Mixed(_) => true,
        }
    }

    /// The source of the result of an op that has no rule of its own.
    pub fn of_unknown_op(inputs: impl IntoIterator<Item = Self>, origin: &Origin) -> Self {
        let unknown = |input: Self| match input.collapsed() {
            Self::Examples(_) => Self::Mixed(origin.combining()),
            other => other,
        };
        inputs.into_iter().map(unknown).fold(Self::Constant(None), Self::or_stronger)
    }

    /// Of two collapsed sources, the one that says more about the examples.
    pub(super) fn or_stronger(self, other: Self) -> Self {
        let rank = |source: &Self| match source {
            Self::Constant(_) => 0,
            Self::Sum(_) => 1,
            Self::Examples(_) => 2,
            Self::Mixed(_) => 3,
        };
        match if rank(&other) > rank(&self) { other } else { self } {
            Self::Constant(_) => Self::Constant(None),
            stronger => stronger,
        }
    }

    pub(super) fn as_sum(&self, origin: &Origin) -> Option<Sum> {
        match self {
            Self::Constant(_) => Some(Sum::default()),
            Self::Sum(sum) => Some(sum.clone()),
            Self::Examples(owners) => owners
                .only()
                .map(|only| Sum { terms: vec![Term::new([only].into(), origin)], unowned: None }),
            Self::Mixed(_) => None,
        }
    }

    pub(super) fn owners(&self) -> Option<&Owners> {
        if let Self::Examples(owners) = self { Some(owners) } else { None }
    }
}
