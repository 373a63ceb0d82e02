//! What can leave a device, in the order of what it costs a step for each byte.

use std::cmp::Reverse;

use tealight_core::{
    Device, Parameter,
    internal::{ParameterExt, Residence, Tier},
};

use super::{Choices, Rehearsed};

/// What one parameter keeps, and where.
#[derive(Clone)]
pub(crate) struct ParameterFootprint {
    pub name: String,
    pub device: Device,
    pub residence: Residence,
    pub weight_bytes: usize,
    gradient_bytes: usize,
    pub moment_bytes: usize,
    /// Whether sharding would give its moments to another worker.
    pub is_for_another: bool,
    is_borrowed: bool,
    is_pinned: bool,
    is_only_looked_up: bool,
    is_row_wise: bool,
    is_worth_streaming: bool,
}

impl ParameterFootprint {
    /// After a rehearsal. `moments` is `None` for a parameter that is not trained.
    pub fn of(name: String, parameter: &Parameter, moments: Option<&[Parameter]>) -> Self {
        let is_only_looked_up = parameter.is_only_looked_up();
        Self {
            name,
            device: parameter.device(),
            residence: parameter.residence(),
            weight_bytes: parameter.bytes(),
            gradient_bytes: if moments.is_some() && !is_only_looked_up {
                parameter.bytes()
            } else {
                0
            },
            moment_bytes: moments.into_iter().flatten().map(Parameter::bytes).sum(),
            is_for_another: false,
            is_borrowed: parameter.is_borrowed(),
            is_pinned: parameter.is_pinned(),
            is_only_looked_up,
            is_row_wise: parameter.is_row_wise() && is_only_looked_up,
            is_worth_streaming: parameter.is_worth_streaming(),
        }
    }

    fn takes_memory_of(&self, device: Device, tier: Tier) -> bool {
        match tier {
            Tier::Device => self.device == device,
            Tier::Host => device.is_cpu(),
            Tier::Disk => false,
        }
    }
}

/// In the order in which they are taken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Move {
    /// No more travels between cards than before.
    Shard,
    /// Callbacks' copies are touched once in an epoch.
    Copies,
    /// Only a batch's rows travel.
    TableToHost,
    RowWiseMoments,
    RowWiseWeights,
    /// These travel both ways once in a step.
    Moments,
    TableWeights,
    /// These travel in each pass, with their gradient.
    Weights,
}

pub(super) struct OffloadMove {
    kind: Move,
    name: String,
    below: Tier,
    /// The most that it can free.
    pub bytes: usize,
}

impl OffloadMove {
    pub fn take(&self, choices: &mut Choices) {
        let Choices { arrangement, spills_copies, is_sharded, .. } = choices;
        let residence = || self.name.clone();
        match self.kind {
            Move::Shard => *is_sharded = true,
            Move::Copies => *spills_copies = true,
            Move::TableToHost => drop(arrangement.on_host.insert(self.name.clone())),
            Move::RowWiseMoments | Move::Moments => {
                arrangement.residences.entry(residence()).or_default().moments = self.below;
            }
            Move::RowWiseWeights | Move::TableWeights | Move::Weights => {
                arrangement.residences.entry(residence()).or_default().weights = self.below;
            }
        }
    }
}

pub(super) fn rungs(device: Device, start: &Rehearsed) -> Vec<OffloadMove> {
    let (below, mut rungs) = (Tier::below(device), Vec::new());
    let mut add =
        |kind, name: &str, bytes| rungs.push(OffloadMove { kind, name: name.into(), below, bytes });
    if device.is_cpu() {
        add(Move::Copies, "", start.copy_bytes);
    }
    // A pin to a card is a choice of memory. A pin to the CPU is a choice against the cards.
    let is_free =
        |held: &&ParameterFootprint| !held.is_borrowed && (device.is_cpu() || !held.is_pinned);
    let mut sharded_bytes = 0;
    for held in start.holdings.iter().filter(is_free) {
        let here = |tier, bytes| if held.takes_memory_of(device, tier) { bytes } else { 0 };
        let mut moments = here(held.residence.moments, held.moment_bytes);
        let weights = here(held.residence.weights, held.weight_bytes + held.gradient_bytes);
        if start.may_shard && held.is_for_another {
            sharded_bytes +=
                std::mem::take(&mut moments) + here(held.residence.weights, held.gradient_bytes);
        }
        let (for_moments, for_weights) = match (held.is_only_looked_up, held.is_row_wise) {
            (true, _) if !device.is_cpu() => {
                add(Move::TableToHost, &held.name, moments + weights);
                continue;
            }
            (_, true) => (Move::RowWiseMoments, Move::RowWiseWeights),
            (true, false) => (Move::Moments, Move::TableWeights),
            (false, false) => (Move::Moments, Move::Weights),
        };
        add(for_moments, &held.name, moments);
        add(for_weights, &held.name, if held.is_worth_streaming { weights } else { 0 });
    }
    // It is taken even if it frees nothing: an update elsewhere than on the others' cards rounds
    // differently, so each parameter must have one worker that makes it.
    add(Move::Shard, "", if start.may_shard { sharded_bytes.max(1) } else { 0 });
    rungs.retain(|rung| rung.bytes > 0);
    rungs.sort_by_key(|rung| (rung.kind, Reverse(rung.bytes)));
    rungs
}
