//! Where a model's parameters rest and how its blocks run: the user's choices, and then a planner's.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tealight_core::{
    Device, Parameter,
    internal::{ParameterExt, PerReplica, Residence, Tier, set_prefetch_order},
};

use crate::{Module, module::Outline};

/// What a planner adds to the choices that are written in a model. Checkpoints hold it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arrangement {
    /// The parameters that are used on the CPU, and not on the trainer's device.
    pub on_host: BTreeSet<String>,
    /// By the parameter's name.
    pub residences: BTreeMap<String, Residence>,
    /// By the block's path.
    pub blocks: BTreeMap<String, Handling>,
}

/// How a block runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handling {
    /// Whether it keeps only its input.
    pub is_recomputed: bool,
    /// Where that input waits.
    pub parking: Tier,
    /// How many examples it is fed at once.
    pub examples_at_a_time: Option<usize>,
}

/// What a planner has added to a block's options. Each card has a plan of its own.
#[derive(Default)]
pub(crate) struct Planned(PerReplica<Mutex<Handling>>);

impl Planned {
    pub fn lock(&self) -> MutexGuard<'_, Handling> {
        self.0.current(Mutex::default).lock()
    }
}

/// How much of a layer the user has sent one level down.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Offload {
    #[default]
    Nothing,
    Optimizer,
    Everything,
}

impl Arrangement {
    /// Takes the place of any earlier arrangement of a prepared model. Data moves on its next use.
    pub fn apply(&self, model: &(impl Module + ?Sized), device: Device) {
        self.apply_to(&Outline::of(model), device);
    }

    pub(crate) fn apply_to(&self, outline: &Outline, device: Device) {
        let mut handled = BTreeSet::new();
        // A block that is reached by several paths goes by the first.
        let mut seen = BTreeSet::new();
        for block in outline.blocks.iter().filter(|block| seen.insert(Arc::as_ptr(&block.planned)))
        {
            // A block directly inside another has the same path, and only the outer one is handled.
            let path = outline.layers[block.layer].owner.path();
            let planned = self.blocks.get(path).filter(|_| handled.insert(path));
            *block.planned.lock() = planned.copied().unwrap_or_default();
        }

        let mut stops: Vec<(usize, Vec<Parameter>)> = Vec::new();
        for found in &outline.parameters {
            let (parameter, layer) = (&found.parameter, &outline.layers[found.layer]);
            parameter.place(if self.on_host.contains(&found.name) {
                Device::cpu()
            } else {
                device
            });
            let by_hand = |least| {
                if layer.offload >= least { Tier::below(parameter.device()) } else { Tier::Device }
            };
            let planned = self.residences.get(&found.name).copied().unwrap_or_default();
            let weights = planned.weights.max(by_hand(Offload::Everything));
            parameter.set_residence(Residence {
                weights: if parameter.is_worth_streaming() { weights } else { Tier::Device },
                moments: planned.moments.max(by_hand(Offload::Optimizer)),
            });
            if parameter.is_streamed() {
                match (outline.visiting_unit(found.layer), stops.last_mut()) {
                    (unit, Some((last, stop))) if unit == *last => stop.push(parameter.clone()),
                    (unit, _) => stops.push((unit, vec![parameter.clone()])),
                }
            }
        }
        set_prefetch_order(&Vec::from_iter(stops.into_iter().map(|(_, stop)| stop)));
    }
}

impl Outline {
    /// The layer whose streamed weights visit together with this one's. A block that is fed in
    /// groups visits whole, so that the whole batch passes through it for one transfer.
    fn visiting_unit(&self, layer: usize) -> usize {
        let is_grouped = |&layer: &usize| {
            let mut blocks = self.blocks.iter().filter(|block| block.layer == layer);
            blocks
                .any(|block| block.is_grouped || block.planned.lock().examples_at_a_time.is_some())
        };
        let lineage = std::iter::successors(Some(layer), |&layer| self.layers[layer].parent);
        lineage.filter(is_grouped).last().unwrap_or(layer)
    }
}
