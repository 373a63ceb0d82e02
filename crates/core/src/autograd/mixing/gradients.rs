//! Tracing a backward pass that the user has written.

use super::source::{Sum, Term};
use super::{Provenance, Source};

impl Provenance {
    /// The source of this tensor's gradient, if nothing after it mixes examples.
    pub fn source_of_gradient(&self) -> Source {
        match &self.source {
            Source::Examples(_) | Source::Mixed(_) => self.source.clone(),
            // Only adding and scaling may follow a sum over examples.
            sum if sum.is_of_examples() => Source::Constant(None),
            // All examples add to a weight's gradient. Two of them stand for any number.
            _ => Source::Sum(Sum {
                terms: vec![Term::new([0, 1].into(), &self.origin)],
                unowned: None,
            }),
        }
    }

    /// Whether micro-batches that compute this tensor's gradient as `gradient` give the whole batch's.
    pub fn splits_exactly_with(self, gradient: Self) -> bool {
        match (&self.source, &gradient.source) {
            (Source::Constant(_), _) => true,
            (Source::Mixed(_), _) => false,
            (Source::Examples(_), _) => !matches!(self.merged(gradient).source, Source::Mixed(_)),
            (sum, of_gradient) if sum.is_of_examples() => !of_gradient.is_of_examples(),
            // The micro-batches' gradients of a weight are added up.
            (_, Source::Sum(sum)) => sum.unowned.is_none(),
            (_, Source::Examples(owners)) => owners.only().is_some(),
            (_, Source::Constant(value)) => *value == Some(0.0),
            (_, Source::Mixed(_)) => false,
        }
    }
}
