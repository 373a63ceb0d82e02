//! Finding the ops that mix the examples of a batch, so that it is never split inexactly.
//!
//! While a [`Tracer`] runs, every op works out which example each element of its result belongs to.
//! That depends on shapes and indices and not on values, so a branch whose gate starts at zero, or
//! a term that is zero at first, is seen like any other.

mod gradients;
mod groups;
mod owners;
mod provenance;
mod scatter;
mod source;
mod total;
mod tracer;

use std::borrow::Cow;
use std::fmt;

pub use groups::GroupCheck;
pub(crate) use provenance::Provenance;
pub(crate) use source::Source;
pub use total::Total;
pub use tracer::{Tracer, as_batch_field, results_differ};
pub(crate) use tracer::{note_cleared_gradient, reading_examples};

use crate::{Error, LayerName};

/// An op, and the layer that ran it.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub layer: LayerName,
    pub operation: &'static str,
}

impl Origin {
    pub fn here(operation: &'static str) -> Self {
        Self { layer: LayerName::current(), operation }
    }

    pub fn mixing(&self, effect: &'static str) -> Mixing {
        Mixing { origin: Some(self.clone()), effect: effect.into(), is_batch_norm: false }
    }

    pub fn combining(&self) -> Mixing {
        self.mixing("mixes the examples of a batch")
    }

    pub fn taking_statistics(&self) -> Mixing {
        Mixing { is_batch_norm: true, ..self.mixing("takes the statistics of the whole batch") }
    }
}

/// Why splitting a batch would change its result.
#[derive(Clone, Debug)]
pub struct Mixing {
    origin: Option<Origin>,
    effect: Cow<'static, str>,
    is_batch_norm: bool,
}

impl Mixing {
    /// Mixing that no single op causes. `effect` is a whole clause.
    pub fn unnamed(effect: &'static str) -> Self {
        Self { origin: None, effect: effect.into(), is_batch_norm: false }
    }

    /// The mixing of a layer whose batch norm works on groups of so many examples.
    pub fn of_groups(layer: LayerName, examples: usize) -> Self {
        let effect = format!("takes the statistics of each {examples} examples").into();
        Self { effect, ..Origin { layer, operation: "batch_norm" }.combining() }
    }

    /// Whether the cause is a batch norm with the whole batch's statistics.
    pub fn is_batch_norm(&self) -> bool {
        self.is_batch_norm
    }

    /// The same finding, with a clause on why no part of the pass can be split either.
    #[must_use]
    pub fn and(self, more: impl fmt::Display) -> Self {
        Self { effect: format!("{}, and {more}", self.effect).into(), ..self }
    }

    /// A sentence on the recipes under which batches could be split, if there are any.
    pub fn other_recipes(&self) -> Option<&'static str> {
        self.is_batch_norm.then_some(
            "Batches can be split with frozen statistics (`BatchStatistics::Frozen`, `--batch-norm \
             frozen`), or with those of groups of a fixed size (`BatchStatistics::Groups(8)`, \
             `--batch-norm 8`), both of which change the recipe",
        )
    }

    /// Refuses a `split`, such as "micro-batches".
    pub fn refusal(&self, split: impl Into<String>, way_out: &'static str) -> Error {
        let cause = self.other_recipes().map_or(self.to_string(), |more| format!("{self}. {more}"));
        Error::InexactSplit { split: split.into(), cause, way_out }
    }
}

impl fmt::Display for Mixing {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Origin { layer, operation }) = &self.origin {
            write!(formatter, "`{operation}` in {layer} ")?;
        }
        formatter.write_str(&self.effect)
    }
}
