//! What a plan decides, and what a dry run finds out about it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tealight_core::Device;
use tealight_core::internal::{DryRunReport, Footprint};
use tealight_nn::Arrangement;

use super::budget::Budget;
use super::offload_order::ParameterFootprint;

/// All that a plan decides. Checkpoints store it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Choices {
    /// The most tokens in a pass, unless one example is longer.
    pub micro_batch_tokens: Option<usize>,
    pub arrangement: Arrangement,
    /// Whether callbacks' copies of the weights are on disk.
    pub spills_copies: bool,
    /// Whether this worker keeps only its shard of the optimizer's state. If one does, all do.
    pub is_sharded: bool,
    /// Whether a step converts its weights to 16 bits once. That changes no result, so it is not stored.
    #[serde(skip)]
    pub narrows_weights: bool,
}

/// A plan as a checkpoint stores it. A resumed run reuses it, since another plan would round differently.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SavedPlan {
    /// The options that it was made for.
    pub(super) settings: String,
    pub(super) choices: Choices,
    /// The free bytes of each device that had no stated budget and was short of memory.
    #[serde(rename = "squeezed")]
    pub(super) memory_limited: Vec<(String, usize)>,
}

/// Choices, with the memory and time that a dry run has found for them.
#[derive(Clone)]
pub(super) struct Candidate {
    pub choices: Choices,
    pub footprints: BTreeMap<Device, Footprint>,
    /// For a typical batch.
    pub seconds: f64,
    /// How much of that `SoftmaxHead::mixed` would save.
    pub mixing_gain_seconds: f64,
    pub report: DryRunReport,
    pub parameters: Vec<ParameterFootprint>,
    /// The size of callbacks' copies of the weights.
    pub copy_bytes: usize,
    /// Whether there are other workers, and the optimizer's state is not sharded yet.
    pub may_shard: bool,
    /// Whether micro-batches end where the examples mix.
    pub is_cut: bool,
}

impl Candidate {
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
