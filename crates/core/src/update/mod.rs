//! The end of a step: one wait to learn what happened, then one commit point.

mod in_pieces;
mod measure;

use std::collections::BTreeMap;

use in_pieces::{Lanes, Operands};
pub use measure::{Measured, measure};
use parking_lot::MappedMutexGuard;
use tealight_kernels::{GradientRows, Rule, Update, Updates};

use crate::{
    Device, Parameter, Result, Span,
    array::Array,
    offload::{Home, Store},
    parameter::{Gradient, State},
};

/// One parameter's update: `weights = weights·decay − step_size·direction`.
#[allow(missing_docs, reason = "the formula names them")]
pub struct Change<'a> {
    pub parameter: &'a Parameter,
    /// As many [companions](Parameter::companion) as the rule keeps states.
    pub moments: &'a [Parameter],
    pub rule: Rule,
    pub step_size: f32,
    pub decay: f32,
    /// Which of the parameter's updates this is. It seeds the rounding of 8-bit moments.
    pub count: u64,
}

/// A change for which all memory is in place.
struct Prepared<'a> {
    change: &'a Change<'a>,
    state: MappedMutexGuard<'a, State>,
    moments: Vec<MappedMutexGuard<'a, State>>,
    way: Way,
}

enum Way {
    /// With all others on its device in one call. Holds the ids of the gradient's rows.
    Together(Option<Array>),
    /// On this device, which is where the moments are or else the host.
    InPieces(Device),
}

/// Applies the changes, each to a different parameter, and the proposed running statistics among
/// `parameters`; then clears all their gradients. If memory runs out, nothing has changed.
pub fn commit(changes: &[Change<'_>], gradient_scale: f32, parameters: &[Parameter]) -> Result<()> {
    let _span = Span::commit();
    let statistics =
        Vec::from_iter(parameters.iter().filter(|parameter| parameter.state().proposed.is_some()));
    statistics.iter().try_for_each(|statistic| statistic.make_writable())?;
    let mut prepared: Vec<_> = changes.iter().map(Prepared::new).collect::<Result<_>>()?;
    let mut lanes = lanes_for(&prepared)?;

    // The commit point. The cards go first, so that they work while the host updates its part.
    let mut together = BTreeMap::<Device, Vec<Update<'_>>>::new();
    for prepared in &mut prepared {
        let device = prepared.state.device;
        if let Some(update) = prepared.whole_update(gradient_scale) {
            together.entry(device).or_default().push(update);
        }
    }
    for (device, updates) in together.into_iter().rev() {
        device.backend()?.update(Updates(updates))?;
    }
    prepared
        .iter_mut()
        .try_for_each(|prepared| prepared.update_in_pieces(&mut lanes, gradient_scale))?;
    drop(prepared);
    for statistic in statistics {
        let mut state = statistic.state();
        state.proposed.take().map_or(Ok(()), |values| state.overwrite(&values))?;
    }
    parameters.iter().for_each(Parameter::clear_gradient);
    Ok(())
}

fn lanes_for(prepared: &[Prepared<'_>]) -> Result<BTreeMap<Device, Lanes>> {
    let (mut longest, mut lanes) = (BTreeMap::new(), BTreeMap::new());
    for prepared in prepared {
        let Way::InPieces(device) = prepared.way else { continue };
        let len = Lanes::len_for(prepared.change);
        let known = longest.entry((device, prepared.state.device)).or_insert((len, prepared));
        *known = if len > known.0 { (len, prepared) } else { *known };
    }
    let mut longest = Vec::from_iter(longest);
    longest.sort_by_key(|(_, (len, _))| std::cmp::Reverse(*len));
    for ((device, _), (len, prepared)) in longest {
        let own = lanes.remove(&device).map_or_else(|| Lanes::new(device, len), Ok)?;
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
            moment.follow(parameter);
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
                Way::Together(Some(Array::indices(device, ids)?))
            }
            (_, Home::Memory(own)) if own == device && !is_coded => Way::Together(None),
            (_, Home::Memory(own)) => Way::InPieces(own),
            (_, Home::Disk) => Way::InPieces(Device::cpu()),
        };
        // A block of codes spans several rows, so they cannot be updated apart.
        if let Some(rows @ Gradient::Rows { .. }) = state.gradient.as_ref().filter(|_| is_coded) {
            state.gradient = Some(Gradient::Dense(rows.to_dense(parameter.shape(), device)?));
        }
        Ok(Self { change, state, moments, way })
    }

    fn whole_update(&mut self, gradient_scale: f32) -> Option<Update<'_>> {
        let Way::Together(ids) = &self.way else { return None };
        let State { values, gradient, version, is_row_wise, device, .. } = &mut *self.state;
        let (weights, gradient) =
            (values.as_mut()?.on_mut(*device)?, gradient.as_ref()?.on_device()?);
        *version += 1;
        let (width, update_others) = (weights.row_len(), !*is_row_wise);
        let mut moments =
            self.moments.iter_mut().filter_map(|moment| moment.values.as_mut()?.on_mut(*device));
        Some(Update {
            rule: self.change.rule,
            step_size: self.change.step_size,
            decay: self.change.decay,
            gradient_scale,
            weights: weights.view_mut(),
            first: moments.next().map(Array::view_mut),
            second: moments.next().map(Array::view_mut),
            gradient: gradient.view(),
            rows: ids.as_ref().map(|ids| GradientRows {
                indices: ids.view(),
                width,
                update_others,
            }),
        })
    }

    fn update_in_pieces(
        &mut self,
        lanes: &mut BTreeMap<Device, Lanes>,
        gradient_scale: f32,
    ) -> Result<()> {
        let Way::InPieces(device) = self.way else { return Ok(()) };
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
        };
        let moments = self.moments.iter_mut().filter_map(|moment| moment.values.as_mut()).collect();
        let rows = ids.as_deref().map(|ids| (ids, !*is_row_wise));
        lanes.update(
            Operands { change: self.change, weights, moments, gradient: &gradient, rows },
            gradient_scale,
        )
    }
}
