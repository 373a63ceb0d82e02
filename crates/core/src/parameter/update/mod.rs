//! The end of a step: one wait to learn what happened, then one commit point.

mod in_pieces;
mod measure;

use std::{cmp::Reverse, collections::BTreeMap};

use in_pieces::{Operands, StagingBuffers};
pub use measure::{Measured, measure};
use parking_lot::MappedMutexGuard;
use tealight_kernels::{FactoredUpdate, GradientRows, Rule, Update, Updates, View, ViewMut};

use crate::{
    DType::F32,
    Device,
    MemoryKind::Scratch,
    Parameter, Phase, Result, Span,
    memory::array::Array,
    parameter::store::{Home, Store},
    parameter::{Gradient, State},
};

/// One parameter's update: `weights = weights·decay − step_size·direction`.
#[allow(missing_docs, reason = "the formula names them")]
pub struct Change<'a> {
    pub parameter: &'a Parameter,
    /// As many [companions](Parameter::new_optimizer_state) as the rule keeps states.
    pub moments: &'a [Parameter],
    pub rule: Rule,
    pub step_size: f32,
    pub decay: f32,
    /// Which of the parameter's updates this is. It seeds the rounding of 8-bit moments.
    pub count: u64,
}

impl Change<'_> {
    /// The kernel's arguments. `values` are the weights, and then the moments.
    fn applied_to<'a>(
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
}

/// A change for which all memory is in place.
struct Prepared<'a> {
    change: &'a Change<'a>,
    state: MappedMutexGuard<'a, State>,
    moments: Vec<MappedMutexGuard<'a, State>>,
    way: UpdatePath,
}

enum UpdatePath {
    /// With all others on its device in one call. Holds the ids of the gradient's rows.
    Together(Option<Array>),
    /// From the gradient's factors. Holds the kernel's scratch.
    Factored(Array),
    /// On this device, which is where the moments are or else the host.
    InPieces(Device),
}

/// Applies the changes, each to a different parameter, and the proposed running statistics among
/// `parameters`; then clears all their gradients. If memory runs out, or `before_commit` refuses once all
/// is in place, nothing has changed.
pub fn commit(
    changes: &[Change<'_>],
    gradient_scale: f32,
    parameters: &[Parameter],
    before_commit: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let _span = Span::commit();
    let statistics =
        Vec::from_iter(parameters.iter().filter(|parameter| parameter.state().proposed.is_some()));
    statistics.iter().try_for_each(|statistic| statistic.make_writable())?;
    let mut prepared: Vec<_> = changes.iter().map(Prepared::new).collect::<Result<_>>()?;
    let mut lanes = lanes_for(&prepared)?;
    before_commit()?;

    // The commit point. The cards go first, so that they work while the host updates its part.
    prepared.sort_by_key(|prepared| Reverse(prepared.state.device));
    for here in prepared.chunk_by_mut(|one, other| one.state.device == other.state.device) {
        let device = here[0].state.device;
        // Apart they give the same numbers, and can be timed by layer. A card needs them together.
        let is_timed_apart = device.is_cpu() && Span::is_wanted();
        for group in here.chunks_mut(if is_timed_apart { 1 } else { usize::MAX }) {
            let _span = is_timed_apart.then(|| group[0].span());
            update_together(group, device, gradient_scale)?;
        }
    }
    for prepared in &mut prepared {
        let _span = matches!(prepared.way, UpdatePath::InPieces(_)).then(|| prepared.span());
        prepared.update_in_pieces(&mut lanes, gradient_scale)?;
    }
    drop(prepared);
    for statistic in statistics {
        let mut state = statistic.state();
        state.proposed.take().map_or(Ok(()), |values| state.overwrite(&values))?;
    }
    parameters.iter().for_each(Parameter::clear_gradient);
    Ok(())
}

fn update_together(group: &mut [Prepared<'_>], device: Device, gradient_scale: f32) -> Result<()> {
    group.iter_mut().try_for_each(|prepared| prepared.update_from_factors(gradient_scale))?;
    let together = group.iter_mut().filter_map(|prepared| prepared.whole_update(gradient_scale));
    let together = Vec::from_iter(together);
    if !together.is_empty() {
        device.backend()?.update(Updates(together))?;
    }
    Ok(())
}

fn lanes_for(prepared: &[Prepared<'_>]) -> Result<BTreeMap<Device, StagingBuffers>> {
    let (mut longest, mut lanes) = (BTreeMap::new(), BTreeMap::new());
    for prepared in prepared {
        let UpdatePath::InPieces(device) = prepared.way else { continue };
        let len = StagingBuffers::len_for(prepared.change);
        let known = longest.entry((device, prepared.state.device)).or_insert((len, prepared));
        *known = if len > known.0 { (len, prepared) } else { *known };
    }
    let mut longest = Vec::from_iter(longest);
    longest.sort_by_key(|(_, (len, _))| Reverse(*len));
    for ((device, _), (len, prepared)) in longest {
        let own = lanes.remove(&device).map_or_else(|| StagingBuffers::new(device, len), Ok)?;
        let own = lanes.entry(device).or_insert(own);
        prepared.state.values.iter().try_for_each(|weights| own.warm_up(weights))?;
    }
    Ok(lanes)
}

impl<'a> Prepared<'a> {
    fn new(change: &'a Change<'a>) -> Result<Self> {
        let Change { parameter, moments, .. } = change;
        parameter.make_writable()?;
        for moment in *moments {
            moment.colocate_with(parameter);
            moment.make_writable()?;
        }
        let _owner = parameter.enter();
        let (mut state, moments) =
            (parameter.state(), Vec::from_iter(moments.iter().map(Parameter::state)));
        state.rest_gradient(parameter.shape())?;
        let is_coded = change.moments.iter().any(Parameter::is_coded);
        let (device, home) =
            (state.device, moments.first().map_or(state.home(), |moment| moment.home()));

        let way = match (&state.gradient, home) {
            (Some(Gradient::Rows { ids, .. }), Home::Memory(own)) if own == device && !is_coded => {
                UpdatePath::Together(Some(Array::indices(device, ids)?))
            }
            (Some(Gradient::Factors(factors)), Home::Memory(own)) if own == device && !is_coded => {
                let (tokens, width) = (factors.input.shape()[0], factors.input.row_len());
                let len = device.backend()?.packed_len(tokens, width).unwrap_or(0);
                UpdatePath::Factored(Array::new(device, Scratch, F32, &[len])?)
            }
            (_, Home::Memory(own)) if own == device && !is_coded => UpdatePath::Together(None),
            (_, Home::Memory(own)) => UpdatePath::InPieces(own),
            (_, Home::Disk) => UpdatePath::InPieces(Device::cpu()),
        };
        let must_be_dense = |gradient: &&Gradient| match gradient {
            // A block of codes spans several rows, so they cannot be updated apart.
            Gradient::Rows { .. } => is_coded,
            Gradient::Factors(_) => matches!(way, UpdatePath::InPieces(_)),
            _ => false,
        };
        if let Some(gradient) = state.gradient.as_ref().filter(must_be_dense) {
            state.gradient = Some(Gradient::Dense(gradient.to_dense(parameter.shape(), device)?));
        }
        Ok(Self { change, state, moments, way })
    }

    fn span(&self) -> Option<Span> {
        let _owner = self.state.enter();
        Span::of(Phase::Update, Span::OPTIMIZER)
    }

    fn whole_update(&mut self, gradient_scale: f32) -> Option<Update<'_>> {
        let UpdatePath::Together(ids) = &self.way else { return None };
        let State { values, gradient, version, is_row_wise, device, .. } = &mut *self.state;
        let (weights, gradient) =
            (values.as_mut()?.on_mut(*device)?, gradient.as_ref()?.on_device()?);
        *version += 1;
        let (width, update_others) = (weights.row_len(), !*is_row_wise);
        let rows =
            ids.as_ref().map(|ids| GradientRows { indices: ids.view(), width, update_others });
        let values = with_moments(weights, &mut self.moments).map(Array::view_mut);
        Some(Update { rows, ..self.change.applied_to(values, gradient.view(), gradient_scale) })
    }

    fn update_from_factors(&mut self, gradient_scale: f32) -> Result<()> {
        let State { values, gradient, version, .. } = &mut *self.state;
        let (
            UpdatePath::Factored(scratch),
            Some(Store::Memory(weights)),
            Some(Gradient::Factors(factors)),
        ) = (&mut self.way, values, gradient)
        else {
            return Ok(());
        };
        *version += 1;
        let (right, width) = (factors.input.view(), factors.input.row_len());
        factors.blocks().try_for_each(|(rows, left)| {
            let values = with_moments(weights, &mut self.moments);
            let values = values.map(|values| values.rows_mut(rows.clone()));
            let update = self.change.applied_to(values, left.view(), gradient_scale);
            let scratch = scratch.view_mut();
            Ok(left.backend().factored_update(FactoredUpdate { update, right, width, scratch })?)
        })
    }

    fn update_in_pieces(
        &mut self,
        lanes: &mut BTreeMap<Device, StagingBuffers>,
        gradient_scale: f32,
    ) -> Result<()> {
        let UpdatePath::InPieces(device) = self.way else { return Ok(()) };
        let State { values, gradient, version, is_row_wise, .. } = &mut *self.state;
        let (Some(weights), Some(gradient), Some(lanes)) =
            (values, gradient.take(), lanes.get_mut(&device))
        else {
            return Ok(());
        };
        *version += 1;
        let (gradient, ids) = match gradient {
            Gradient::Rows { ids, values } => (Store::Memory(values), Some(ids)),
            Gradient::Dense(values) | Gradient::Leaving(_, values) => (Store::Memory(values), None),
            Gradient::Resting(store) => (store, None),
            Gradient::Factors(_) => unreachable!("multiplied before the commit point"),
        };
        let moments = self.moments.iter_mut().filter_map(|moment| moment.values.as_mut()).collect();
        let rows = ids.as_deref().map(|ids| (ids, !*is_row_wise));
        lanes.update(
            Operands { change: self.change, weights, moments, gradient: &gradient, rows },
            gradient_scale,
        )
    }
}

/// Weights, and then the moments that are beside them.
fn with_moments<'a>(
    weights: &'a mut Array,
    moments: &'a mut [MappedMutexGuard<'_, State>],
) -> impl Iterator<Item = &'a mut Array> {
    let device = weights.device();
    let moments =
        moments.iter_mut().filter_map(move |moment| moment.values.as_mut()?.on_mut(device));
    [weights].into_iter().chain(moments)
}
