//! What can leave a device, in the order of what it costs a step for each byte.

use std::cmp::Reverse;

use tealight_core::internal::{ParameterExt, Residence, Tier};
use tealight_core::{Device, Parameter};

use super::Choices;
use super::choices::Candidate;

/// What one parameter keeps, and where.
#[derive(Clone)]
pub(super) struct ParameterFootprint {
    pub name: String,
    pub device: Device,
    pub residence: Residence,
    pub weight_bytes: usize,
    pub is_frozen: bool,
    /// Whether the weights leave memory without being written anywhere.
    pub is_in_file: bool,
    /// What NF4 would take off `weight_bytes`. Only a base can have it.
    pub nf4_saving_bytes: usize,
    gradient_bytes: usize,
    /// The most that a table's gradient takes while it grows: its old rows, and its new ones.
    row_gradient_bytes: usize,
    pub moment_bytes: usize,
    /// The EMA, which is stored with the moments but is never sharded.
    pub average_bytes: usize,
    /// Whether an update holds new weights and moments beside the old ones.
    has_proposals: bool,
    /// Whether this worker would still hold its moments after sharding.
    is_in_own_shard: bool,
    is_borrowed: bool,
    is_pinned: bool,
    is_only_looked_up: bool,
    is_row_wise: bool,
    pub is_worth_streaming: bool,
}

impl ParameterFootprint {
    /// After a dry run. `moments` is `None` for a parameter that is not trained.
    pub fn of(
        name: String,
        parameter: &Parameter,
        moments: Option<&[Parameter]>,
        is_in_own_shard: bool,
    ) -> Self {
        let is_only_looked_up = parameter.is_only_looked_up();
        let has_dense_gradient = moments.is_some() && !is_only_looked_up;
        let has_row_gradient = moments.is_some() && is_only_looked_up;
        Self {
            name,
            device: parameter.device(),
            residence: parameter.residence(),
            weight_bytes: parameter.bytes(),
            is_frozen: parameter.is_frozen(),
            is_in_file: parameter.is_in_file(),
            nf4_saving_bytes: (parameter.bytes_as_nf4())
                .filter(|_| parameter.file_tensor().is_some_and(|file| file.is_base()))
                .map_or(0, |bytes| parameter.bytes().saturating_sub(bytes)),
            gradient_bytes: if has_dense_gradient { parameter.bytes() } else { 0 },
            row_gradient_bytes: if has_row_gradient { 2 * parameter.bytes() } else { 0 },
            moment_bytes: moments.into_iter().flatten().map(Parameter::bytes).sum(),
            average_bytes: 0,
            has_proposals: false,
            is_in_own_shard,
            is_borrowed: parameter.is_borrowed(),
            is_pinned: parameter.is_pinned(),
            is_only_looked_up,
            is_row_wise: parameter.is_row_wise() && is_only_looked_up,
            is_worth_streaming: parameter.is_worth_streaming(),
        }
    }

    pub fn with_average(self, average: Option<&Parameter>) -> Self {
        Self { average_bytes: average.map_or(0, Parameter::bytes), ..self }
    }

    pub fn with_proposals(self, has_proposals: bool) -> Self {
        Self { has_proposals, ..self }
    }

    pub fn takes_memory_of(&self, device: Device, tier: Tier) -> bool {
        match tier {
            Tier::Device => self.device == device,
            Tier::Host => device.is_cpu(),
            Tier::Disk => false,
        }
    }
}

/// From the cheapest to the dearest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum MoveKind {
    /// Adds no traffic between cards.
    Shard,
    /// Callbacks' copies are touched once in an epoch.
    Copies,
    /// Only a batch's rows are transferred.
    TableToHost,
    TableInFile,
    RowWiseMoments,
    RowWiseWeights,
    /// Read in each pass, but never written.
    WeightsInFile,
    /// Transferred both ways once in each step.
    Moments,
    TableWeights,
    /// Transferred in each pass, as is their gradient.
    Weights,
}

pub(super) struct OffloadMove {
    kind: MoveKind,
    name: String,
    below: Tier,
    /// The most that it can free.
    pub bytes: usize,
}

impl OffloadMove {
    pub fn is_of_file(&self) -> bool {
        matches!(self.kind, MoveKind::TableInFile | MoveKind::WeightsInFile)
    }

    pub fn apply(&self, choices: &mut Choices) {
        let Choices { arrangement, spills_copies, is_sharded, .. } = choices;
        let residence = || self.name.clone();
        match self.kind {
            MoveKind::Shard => *is_sharded = true,
            MoveKind::Copies => *spills_copies = true,
            MoveKind::TableToHost => drop(arrangement.on_host.insert(self.name.clone())),
            MoveKind::RowWiseMoments | MoveKind::Moments => {
                arrangement.residences.entry(residence()).or_default().moments = self.below;
            }
            MoveKind::TableInFile
            | MoveKind::RowWiseWeights
            | MoveKind::WeightsInFile
            | MoveKind::TableWeights
            | MoveKind::Weights => {
                arrangement.residences.entry(residence()).or_default().weights = self.below;
            }
        }
    }
}

pub(super) fn offload_order(device: Device, start: &Candidate) -> Vec<OffloadMove> {
    let (below, mut moves) = (Tier::below(device), Vec::new());
    let mut add =
        |kind, name: &str, bytes| moves.push(OffloadMove { kind, name: name.into(), below, bytes });
    if device.is_cpu() {
        add(MoveKind::Copies, "", start.copy_bytes);
    }
    // A parameter pinned to a card stays there. One pinned to the CPU may still go to disk.
    let is_movable =
        |held: &&ParameterFootprint| !held.is_borrowed && (device.is_cpu() || !held.is_pinned);
    let mut sharded_bytes = 0;
    for held in start.parameters.iter().filter(is_movable) {
        let here = |tier, bytes| if held.takes_memory_of(device, tier) { bytes } else { 0 };
        let copies = 1 + usize::from(held.has_proposals && !held.is_row_wise);
        let mut moments = here(held.residence.moments, copies * held.moment_bytes);
        let weights =
            here(held.residence.weights, copies * held.weight_bytes + held.gradient_bytes);
        if start.may_shard && !held.is_in_own_shard {
            sharded_bytes +=
                std::mem::take(&mut moments) + here(held.residence.weights, held.gradient_bytes);
        }
        moments += here(held.residence.moments, held.average_bytes);
        let (for_moments, for_weights) = match (held.is_only_looked_up, held.is_row_wise) {
            (true, _) if !device.is_cpu() => {
                add(MoveKind::TableToHost, &held.name, moments + weights);
                continue;
            }
            (true, _) if held.is_in_file => (MoveKind::Moments, MoveKind::TableInFile),
            _ if held.is_in_file => (MoveKind::Moments, MoveKind::WeightsInFile),
            (_, true) => (MoveKind::RowWiseMoments, MoveKind::RowWiseWeights),
            (true, false) => (MoveKind::Moments, MoveKind::TableWeights),
            (false, false) => (MoveKind::Moments, MoveKind::Weights),
        };
        let weights = match for_weights {
            MoveKind::TableWeights => {
                weights + here(held.residence.weights, held.row_gradient_bytes)
            }
            _ => weights,
        };
        add(for_moments, &held.name, moments);
        add(for_weights, &held.name, if held.is_worth_streaming { weights } else { 0 });
    }
    // Shard before any offload, even if that frees nothing: an update on the host rounds differently
    // from one on a card, so only one worker may update each parameter.
    add(MoveKind::Shard, "", if start.may_shard { sharded_bytes.max(1) } else { 0 });
    moves.retain(|offload| offload.bytes > 0);
    moves.sort_by_key(|offload| (offload.kind, Reverse(offload.bytes)));
    moves
}
