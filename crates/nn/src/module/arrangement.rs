//! Applies the user's and the planner's choices of where parameters are stored and how blocks run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tealight_core::internal::{
    ParameterExt, PerReplica, Residence, StreamedLayer, Tier, set_prefetch_order,
};
use tealight_core::{Device, Parameter};

use crate::Module;
use crate::module::ModuleTree;

/// The planner's choices, which add to the options written in the model. Checkpoints store them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arrangement {
    /// The parameters that are used on the CPU, and not on the trainer's device.
    pub on_host: BTreeSet<String>,
    /// Where weights and optimizer state are stored, by parameter name.
    pub residences: BTreeMap<String, Residence>,
    /// How each block runs, by its path.
    pub blocks: BTreeMap<String, Handling>,
}

/// How a block runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handling {
    /// Whether the block keeps only its input, and recomputes the rest in the backward pass.
    pub is_recomputed: bool,
    /// Where a recomputed block's input is stored until the backward pass.
    pub parking: Tier,
    /// How many examples the block gets at once.
    pub examples_at_a_time: Option<usize>,
}

/// The planner's choices for one block. Each GPU has its own plan.
#[derive(Default)]
pub(crate) struct PlannedHandling(PerReplica<Mutex<Handling>>);

impl PlannedHandling {
    pub fn lock(&self) -> MutexGuard<'_, Handling> {
        self.0.current(Mutex::default).lock()
    }
}

/// What the user has offloaded: from a GPU to the host, or from the host to disk.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Offload {
    #[default]
    Nothing,
    Optimizer,
    Everything,
}

impl Arrangement {
    /// Replaces any earlier arrangement of a prepared model. Data moves on its next use.
    pub fn apply(&self, model: &(impl Module + ?Sized), device: Device) {
        self.apply_to(&ModuleTree::of(model), device);
    }

    pub(crate) fn apply_to(&self, tree: &ModuleTree, device: Device) {
        let mut handled = BTreeSet::new();
        // A shared block is known by its first path.
        let mut seen = BTreeSet::new();
        for block in tree.blocks.iter().filter(|block| seen.insert(Arc::as_ptr(&block.planned))) {
            // A block directly inside another has the same path, and only the outer one is handled.
            let path = tree.layers[block.layer].owner.path();
            let planned = self.blocks.get(path).filter(|_| handled.insert(path));
            *block.planned.lock() = planned.copied().unwrap_or_default();
        }

        let mut groups: Vec<(usize, Vec<Parameter>)> = Vec::new();
        for node in &tree.parameters {
            let (parameter, layer) = (&node.parameter, &tree.layers[node.layer]);
            parameter.place(if self.on_host.contains(&node.name) { Device::cpu() } else { device });
            let requested = |least| {
                if layer.offload >= least { Tier::below(parameter.device()) } else { Tier::Device }
            };
            let planned = self.residences.get(&node.name).copied().unwrap_or_default();
            let weights = planned.weights.max(requested(Offload::Everything));
            parameter.set_residence(Residence {
                weights: if parameter.is_worth_streaming() { weights } else { Tier::Device },
                moments: planned.moments.max(requested(Offload::Optimizer)),
            });
            if parameter.is_streamed() {
                match (tree.prefetch_group(node.layer), groups.last_mut()) {
                    (owner_layer, Some((last, group))) if owner_layer == *last => {
                        group.push(parameter.clone())
                    }
                    (owner_layer, _) => groups.push((owner_layer, vec![parameter.clone()])),
                }
            }
        }
        let streamed =
            |(layer, parameters)| StreamedLayer { parameters, stays_whole: tree.is_grouped(layer) };
        set_prefetch_order(&Vec::from_iter(groups.into_iter().map(streamed)));
    }
}

impl ModuleTree {
    /// The layer whose streamed weights are prefetched together with those of `layer`. A block that
    /// runs in groups is loaded whole, so that one transfer serves the whole batch.
    fn prefetch_group(&self, layer: usize) -> usize {
        let ancestors = std::iter::successors(Some(layer), |&layer| self.layers[layer].parent);
        ancestors.filter(|&layer| self.is_grouped(layer)).last().unwrap_or(layer)
    }

    fn is_grouped(&self, layer: usize) -> bool {
        let mut blocks = self.blocks.iter().filter(|block| block.layer == layer);
        blocks.any(|block| block.is_grouped || block.planned.lock().examples_at_a_time.is_some())
    }
}
