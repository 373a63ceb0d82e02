//! Whether the results of a batch's parts add up to the whole batch's.

use std::collections::BTreeMap;
use std::ops::Range;

use super::source::{Sum, Term};
use super::{Mixing, Origin, Source, Tracer};
use crate::Tensor;

/// Far above the rounding of a float32 factor, and far below the effect of one more example.
const TOLERANCE: f64 = 1e-5;

/// The terms of a traced loss or metric, or the examples that have a prediction.
#[derive(Clone, Debug, Default)]
pub struct Total {
    sum: Sum,
    selected_by: Option<Origin>,
}

impl Tracer {
    /// The terms in the sum of all elements of `tensors`. Fails if an op mixed the examples.
    pub fn total<'a>(
        &self,
        tensors: impl IntoIterator<Item = &'a Tensor>,
    ) -> Result<Total, Mixing> {
        self.side_effect().map_or(Ok(()), Err)?;
        let mut total = Total { sum: Sum::default(), selected_by: self.selection() };
        for tensor in tensors {
            let summed = tensor.provenance("sum").summed_all();
            let more = match summed.source {
                Source::Constant(_) => continue,
                Source::Examples(owners) => {
                    Sum { terms: vec![Term::new(owners.examples(), &summed.origin)], unowned: None }
                }
                Source::Sum(sum) => sum,
                Source::Mixed(mixing) => return Err(mixing),
            };
            let origin = more.unowned.as_ref().map_or(summed.origin, |(_, origin)| origin.clone());
            total.sum = total.sum.plus(more, &origin);
        }
        Ok(total)
    }

    /// Like [`total`](Self::total) for predictions, which are concatenated and not added.
    pub fn answers(&self, answers: &Tensor) -> Result<Total, Mixing> {
        self.side_effect().map_or(Ok(()), Err)?;
        let own = answers.provenance("predict").mapped();
        let terms = match &own.source {
            Source::Mixed(mixing) => return Err(mixing.clone()),
            Source::Examples(owners) if !owners.is_in_order(answers.element_count()) => {
                return Err(Mixing::unnamed("the answers do not come one example after another"));
            }
            Source::Examples(owners) => vec![Term::new(owners.examples(), &own.origin)],
            Source::Constant(_) | Source::Sum(_) => Vec::new(),
        };
        Ok(Total { sum: Sum { terms, unowned: None }, selected_by: self.selection() })
    }
}

impl Total {
    /// Compares a whole batch's total with those of its `parts`, each with its examples.
    pub fn expect_sum_of(&self, parts: &[(Range<usize>, Self)]) -> Result<(), Mixing> {
        let whole = self.terms_by_example();
        for (examples, part) in parts {
            let own = part.terms_by_example();
            for example in examples.start as u32..examples.end as u32 {
                match (whole.get(&example), own.get(&example)) {
                    (None, None) => {}
                    (Some(together), Some(apart)) => expect_same_factors(together, apart)?,
                    _ => return Err(self.selection()),
                }
            }
        }
        let count = |total: &Self| total.sum.unowned.as_ref().map_or(0.0, |(count, _)| *count);
        let apart = parts.iter().map(|(_, part)| count(part)).sum();
        match &self.sum.unowned {
            Some((together, origin)) if !is_close(*together, apart) => Err(origin
                .mixing("gives a term that belongs to no example, which every pass would add")),
            _ => Ok(()),
        }
    }

    fn selection(&self) -> Mixing {
        match &self.selected_by {
            Some(origin) => origin.mixing("picks examples by their place in the batch"),
            None => Mixing::unnamed("which examples count depends on the others in the batch"),
        }
    }

    fn terms_by_example(&self) -> BTreeMap<u32, Vec<&Term>> {
        let mut terms = BTreeMap::<_, Vec<_>>::new();
        for term in &self.sum.terms {
            term.examples.iter().for_each(|&example| terms.entry(example).or_default().push(term));
        }
        terms
    }
}

/// The whole batch may have more terms, such as for the time steps of its longest sequence.
fn expect_same_factors(together: &[&Term], apart: &[&Term]) -> Result<(), Mixing> {
    let is_unmatched =
        |own: &&&Term| !together.iter().any(|term| is_close(term.factor, own.factor));
    let effect = "scales a sum over examples by a number that depends on the batch";
    apart.iter().find(is_unmatched).map_or(Ok(()), |term| Err(term.scaled_by.mixing(effect)))
}

/// A number that is not known is close to any.
fn is_close(one: f64, other: f64) -> bool {
    let difference = (one - other).abs();
    difference.is_nan() || difference <= TOLERANCE * one.abs().max(other.abs())
}
