//! From budgets to a plan: which rungs to use, and how far.
//!
//! The planner knows a model only through rehearsals of its steps, which count bytes and arithmetic
//! exactly and take neither. `trainer::planning` provides them, and puts the plan into effect.

mod budget;
mod offload_order;
mod plan;
mod refusal;
mod search;
mod shapes;
mod speed;

use std::collections::BTreeMap;

pub(crate) use budget::{Budget, Budgets};
pub(crate) use offload_order::ParameterFootprint;
pub use plan::Plan;
pub(crate) use search::Search;
use serde::{Deserialize, Serialize};
pub(crate) use shapes::SearchSpace;
pub(crate) use speed::seconds_for;
use tealight_core::{
    Device,
    internal::{Footprint, Notes},
};
use tealight_nn::Arrangement;

/// All that a plan decides.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Choices {
    /// The most tokens in a pass, unless one example is longer.
    pub micro_batch_tokens: Option<usize>,
    pub arrangement: Arrangement,
    /// Whether callbacks' copies of the weights are on disk.
    pub spills_copies: bool,
    /// Whether this worker keeps only its shard of the optimizer's state. If one does, all do.
    pub is_sharded: bool,
}

/// What a rehearsal of some choices has shown.
#[derive(Clone)]
pub(crate) struct Rehearsed {
    pub choices: Choices,
    pub footprints: BTreeMap<Device, Footprint>,
    /// For a typical batch.
    pub seconds: f64,
    pub notes: Notes,
    pub holdings: Vec<ParameterFootprint>,
    /// The size of callbacks' copies of the weights.
    pub copy_bytes: usize,
    /// Whether there are other workers, who could keep shards, and do not yet.
    pub may_shard: bool,
}

impl Rehearsed {
    pub fn footprint(&self, device: Device) -> Footprint {
        self.footprints.get(&device).copied().unwrap_or_default()
    }

    pub fn needs(&self, device: Device) -> usize {
        self.footprint(device).needed_bytes
    }

    pub fn fits(&self, budgets: &[Budget]) -> bool {
        budgets.iter().all(|budget| self.needs(budget.device) <= budget.room())
    }
}
