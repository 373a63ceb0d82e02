//! The end of a step: [`measure`] waits once for the gradient norms, then [`commit`] updates.

mod average;
mod measure;
mod proposal;
mod staged;

use std::cmp::Reverse;
use std::collections::BTreeMap;

pub use average::{AverageUpdate, PendingAverages, swap_averages};
pub use measure::{Measured, measure};
pub use proposal::CustomUpdate;
use proposal::{Proposal, propose};
use staged::{StagedUpdate, StagingBuffers};
use tealight_kernels::{FactoredUpdate, GradientRows, Rule, Update, Updates, View, ViewMut};

use super::state::StateGuard;
use super::statistics::unheld_statistics;
use super::storage::WeightStorage;
use super::store::Store;
use super::{Factors, Gradient, Parameter, ParameterExt, State};
use crate::DType::F32;
use crate::MemoryKind::Scratch;
use crate::memory::array::Array;
use crate::{Device, Phase, Result, Span};

/// All that one step changes. No parameter is updated twice.
pub struct Changes<'a> {
    /// The updates by a built-in rule's kernel.
    pub fused: Vec<ParameterUpdate<'a>>,
    /// The updates by a user's rule.
    pub custom: Vec<CustomUpdate<'a>>,
    /// The moving averages of the weights.
    pub averages: Vec<AverageUpdate>,
    /// What all gradients are multiplied by, for clipping and to undo the loss scale.
    pub gradient_scale: f32,
}

/// One parameter's update: `weights = weights·decay − step_size·direction`.
#[allow(missing_docs, reason = "the formula names them")]
pub struct ParameterUpdate<'a> {
    pub parameter: &'a Parameter,
    /// As many [optimizer states](ParameterExt::new_optimizer_state) as the rule keeps.
    pub moments: &'a [Parameter],
    pub rule: Rule,
    pub step_size: f32,
    pub decay: f32,
    /// Which of the parameter's updates this is. It seeds the rounding of 8-bit moments.
    pub count: u64,
}

impl ParameterUpdate<'_> {
    /// The kernel's arguments. `values` are the weights, and then the moments.
    fn arguments<'a>(
        &self,
        mut values: impl Iterator<Item = ViewMut<'a>>,
        gradient: View<'a>,
        gradient_scale: f32,
    ) -> Update<'a> {
        let Self { rule, step_size, decay, .. } = *self;
        let weights = values.next().expect("prepared weights are in place");
        let (first, second, rows) = (values.next(), values.next(), None);
        Update { rule, step_size, decay, gradient_scale, weights, first, second, gradient, rows }
    }

    fn has_quantized_moments(&self) -> bool {
        self.moments.iter().any(Parameter::is_quantized)
    }
}

/// An update whose memory is allocated and whose parameters are locked.
struct Prepared<'a> {
    update: &'a ParameterUpdate<'a>,
    state: StateGuard<'a>,
    moments: Vec<StateGuard<'a>>,
    path: UpdatePath,
}

enum UpdatePath {
    /// In one kernel call with the others on its device. Holds the ids of the gradient's rows.
    Batched(Option<Array>),
    /// From the gradient's factors. Holds the kernel's scratch space.
    Factored(Array),
    /// Through staging buffers on this device: the moments' device, or the host if they are on disk.
    Staged(Device),
}

/// Applies `changes`, and the proposed running statistics, unless another optimizer holds those;
/// then clears the gradients of `parameters`. The caller must finish the averages.
///
/// `before_commit` runs once all memory is allocated. If it fails, or if memory runs out, nothing
/// has changed.
pub fn commit(
    changes: &Changes<'_>,
    parameters: &[Parameter],
    before_commit: impl FnOnce() -> Result<()>,
) -> Result<PendingAverages> {
    let (_span, gradient_scale) = (Span::commit(), changes.gradient_scale);
    let proposals = propose(&changes.custom, gradient_scale)?;
    let averages = PendingAverages::prepare(&changes.averages)?;
    let held = parameters.iter().filter(|own| own.has_proposal()).cloned();
    let statistics = Vec::from_iter(held.chain(unheld_statistics()));
    statistics.iter().try_for_each(Parameter::prepare_move)?;
    let mut prepared: Vec<_> = changes.fused.iter().map(Prepared::new).collect::<Result<_>>()?;
    let mut staging = staging_buffers(&prepared)?;
    before_commit()?;

    // The commit point. The cards go first, so that they work while the host updates its part.
    prepared.sort_by_key(|prepared| Reverse(prepared.state.device()));
    for on_device in prepared.chunk_by_mut(|one, other| one.state.device() == other.state.device())
    {
        let device = on_device[0].state.device();
        // Separate calls give the same numbers and can be profiled by layer. A card needs one call.
        let is_timed_apart = device.is_cpu() && Span::is_enabled();
        for group in on_device.chunks_mut(if is_timed_apart { 1 } else { usize::MAX }) {
            let _span = is_timed_apart.then(|| group[0].span());
            group.iter_mut().try_for_each(|prepared| prepared.run_factored(gradient_scale))?;
            let batch = group.iter_mut().filter_map(|prepared| prepared.batched(gradient_scale));
            let batch = Vec::from_iter(batch);
            if !batch.is_empty() {
                device.backend()?.update(Updates(batch))?;
            }
        }
    }
    for prepared in &mut prepared {
        if let UpdatePath::Staged(device) = prepared.path {
            prepared.run_staged(staging.get_mut(&device).expect("allocated"), gradient_scale)?;
        }
    }
    drop(prepared);
    proposals.into_iter().try_for_each(Proposal::apply)?;
    statistics.iter().try_for_each(|statistic| statistic.state().storage.apply_proposed())?;
    parameters.iter().for_each(Parameter::clear_gradient);
    Ok(averages)
}

/// Allocates each device's buffers for its longest piece, and warms up every route that pieces take.
fn staging_buffers(prepared: &[Prepared<'_>]) -> Result<BTreeMap<Device, StagingBuffers>> {
    let (mut longest, mut all) = (BTreeMap::new(), BTreeMap::new());
    for prepared in prepared {
        let UpdatePath::Staged(device) = prepared.path else { continue };
        let len = StagingBuffers::len_for(prepared.update.parameter);
        let known = longest.entry((device, prepared.state.device())).or_insert((len, prepared));
        *known = if len > known.0 { (len, prepared) } else { *known };
    }
    let mut longest = Vec::from_iter(longest);
    longest.sort_by_key(|(_, (len, _))| Reverse(*len));
    for ((device, _), (len, prepared)) in longest {
        let mut buffers =
            all.remove(&device).map_or_else(|| StagingBuffers::new(device, len), Ok)?;
        prepared.state.storage.store().map_or(Ok(()), |weights| buffers.warm_up(weights))?;
        all.insert(device, buffers);
    }
    Ok(all)
}

impl<'a> Prepared<'a> {
    fn new(update: &'a ParameterUpdate<'a>) -> Result<Self> {
        let ParameterUpdate { parameter, moments, .. } = update;
        parameter.make_writable()?;
        for moment in *moments {
            moment.colocate_with(parameter);
            moment.make_writable()?;
        }
        let (_layer, mut state) = parameter.enter();
        let moments = Vec::from_iter(moments.iter().map(Parameter::state));
        let (placement, device) = (state.storage.placement, state.device());
        state.gradient.offload(parameter.shape(), placement)?;

        let is_quantized = update.has_quantized_moments();
        let of_moments = moments.first().map_or(placement, |moment| moment.storage.placement);
        let runs_on = of_moments.location().device();
        let is_staged = is_quantized || runs_on != Some(device);
        let path = match state.gradient.get() {
            _ if is_staged => UpdatePath::Staged(runs_on.unwrap_or(Device::cpu())),
            Some(Gradient::Rows { ids, .. }) => {
                UpdatePath::Batched(Some(Array::indices(device, ids)?))
            }
            Some(Gradient::Factors(Factors { input, .. })) => {
                let len = device.backend()?.packed_len(input.shape()[0], input.row_len());
                UpdatePath::Factored(Array::new(device, Scratch, F32, &[len.unwrap_or(0)])?)
            }
            _ => UpdatePath::Batched(None),
        };
        state.gradient.densify_if(parameter.shape(), device, |gradient| match gradient {
            // A block of 8-bit codes spans several rows, so rows cannot be updated separately.
            Gradient::Rows { .. } => is_quantized,
            Gradient::Factors(_) => is_staged,
            _ => false,
        })?;
        Ok(Self { update, state, moments, path })
    }

    fn span(&self) -> Option<Span> {
        let _layer = self.state.identity.enter();
        Span::of(Phase::Update, Span::OPTIMIZER)
    }

    /// This parameter's part of the batched kernel call, if that is its path.
    fn batched(&mut self, gradient_scale: f32) -> Option<Update<'_>> {
        let UpdatePath::Batched(ids) = &self.path else { return None };
        let State { identity, gradient, storage, .. } = &mut *self.state;
        let gradient = gradient.get()?.on_device()?.view();
        let (width, update_others) =
            (self.update.parameter.row_len(), !identity.options.is_row_wise);
        let rows =
            ids.as_ref().map(|ids| GradientRows { indices: ids.view(), width, update_others });
        let values = stores(storage, &mut self.moments).filter_map(Store::view_mut);
        Some(Update { rows, ..self.update.arguments(values, gradient, gradient_scale) })
    }

    fn run_factored(&mut self, gradient_scale: f32) -> Result<()> {
        let State { gradient, storage, .. } = &mut *self.state;
        let (UpdatePath::Factored(scratch), Some(Gradient::Factors(factors))) =
            (&mut self.path, gradient.get())
        else {
            return Ok(());
        };
        let (right, width) = (factors.input.view(), factors.input.row_len());
        factors.blocks().try_for_each(|(rows, left)| {
            let values = stores(storage, &mut self.moments).filter_map(Store::view_mut);
            let values = values.map(|all| all.slice(rows.start * width..rows.end * width));
            let update = self.update.arguments(values, left.view(), gradient_scale);
            let scratch = scratch.view_mut();
            Ok(left.backend().factored_update(FactoredUpdate { update, right, width, scratch })?)
        })
    }

    fn run_staged(&mut self, buffers: &mut StagingBuffers, gradient_scale: f32) -> Result<()> {
        let _span = self.span();
        let State { identity, gradient, storage, .. } = &mut *self.state;
        let (gradient, ids) = match gradient.take() {
            None => return Ok(()),
            Some(Gradient::Rows { ids, values }) => (Store::Memory(values), Some(ids)),
            Some(Gradient::Dense(values)) => (Store::Memory(values), None),
            Some(Gradient::Downloading(download)) => (Store::Memory(download.values), None),
            Some(Gradient::Offloaded(store)) => (store, None),
            Some(Gradient::Factors(_)) => unreachable!("multiplied before the commit point"),
        };
        let mut stores = stores(storage, &mut self.moments);
        buffers.run(StagedUpdate {
            update: self.update,
            weights: stores.next().expect("prepared weights exist"),
            moments: stores.collect(),
            gradient: &gradient,
            gradient_scale,
            rows: ids.as_deref().map(|ids| (ids, !identity.options.is_row_wise)),
        })
    }
}

/// The weights and then the moments, to be changed.
fn stores<'a>(
    weights: &'a mut WeightStorage,
    moments: &'a mut [StateGuard<'_>],
) -> impl Iterator<Item = &'a mut Store> {
    let moments = moments.iter_mut().map(|moment| &mut moment.storage);
    [weights].into_iter().chain(moments).filter_map(WeightStorage::store_mut)
}
