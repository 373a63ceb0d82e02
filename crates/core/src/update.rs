//! The end of a step: one wait to learn what happened, then one commit point.

use std::collections::BTreeSet;

use parking_lot::MutexGuard;
use tealight_kernels::{GradientRows, PARTIAL_SUMS, Rule, SumSquares, Update, Updates, View};

use crate::{
    DType::F32, Device, MemoryKind::Scratch, Parameter, Result, Tensor, array::Array,
    gradient::Gradient, parameter::State,
};

/// What the host needs to decide about a step.
pub struct Measured {
    /// For each parameter, the sum of its gradient's squares: zero without a gradient, and not
    /// finite after an overflow.
    pub squares: Vec<f64>,
    /// For each tensor, the sum of its elements.
    pub totals: Vec<f64>,
}

/// Reads gradient norms and small tensors, with a single wait for each device.
pub fn measure(parameters: &[Parameter], tensors: &[Tensor]) -> Result<Measured> {
    let gradient = |parameter: &Parameter| {
        parameter.state().gradient.as_ref().map(|gradient| gradient.values().clone())
    };
    let gradients: Vec<Option<Array>> = parameters.iter().map(gradient).collect();
    let mut results: Vec<Array> = tensors
        .iter()
        .map(|tensor| tensor.floats("a metric")?.cast(Scratch, F32))
        .collect::<Result<_>>()?;

    let mut members = Vec::new();
    // The cards go first, so that they work while the host sums its part.
    for device in
        BTreeSet::from_iter(gradients.iter().flatten().map(Array::device)).into_iter().rev()
    {
        let here = gradients.iter().enumerate().filter_map(|(index, gradient)| {
            gradient
                .as_ref()
                .filter(|gradient| gradient.device() == device)
                .map(|gradient| (index, gradient.view()))
        });
        let (indices, views): (Vec<usize>, Vec<View<'_>>) = here.unzip();
        let mut parts = Array::new(device, Scratch, F32, &[views.len(), PARTIAL_SUMS])?;
        device.backend()?.sum_squares(SumSquares { tensors: &views, out: parts.view_mut() })?;
        members.extend(indices);
        results.push(parts);
    }

    let mut fetched: Vec<Vec<f32>> = results.iter().map(|result| vec![0.0; result.len()]).collect();
    for device in BTreeSet::from_iter(results.iter().map(Array::device)) {
        let here = results.iter().zip(&mut fetched).filter(|(result, _)| result.device() == device);
        let mut copies =
            Vec::from_iter(here.map(|(result, out)| (result.view(), out.as_mut_slice().into())));
        device.backend()?.download(&mut copies)?;
    }
    let total = |values: &[f32]| values.iter().copied().map(f64::from).sum();
    let (for_tensors, for_gradients) = fetched.split_at(tensors.len());
    let mut squares = vec![0.0; parameters.len()];
    for (index, parts) in
        members.into_iter().zip(for_gradients.iter().flat_map(|parts| parts.chunks(PARTIAL_SUMS)))
    {
        squares[index] = total(parts);
    }
    Ok(Measured { squares, totals: for_tensors.iter().map(|values| total(values)).collect() })
}

/// One parameter's update: `weights = weights·decay − step_size·direction`.
#[allow(missing_docs, reason = "the formula names them")]
pub struct Change<'a> {
    pub parameter: &'a Parameter,
    /// As many [companions](Parameter::companion) as the rule keeps states.
    pub moments: &'a [Parameter],
    pub rule: Rule,
    pub step_size: f32,
    pub decay: f32,
}

/// A change for which all memory is in place.
struct Prepared<'a> {
    change: &'a Change<'a>,
    state: MutexGuard<'a, State>,
    moments: Vec<MutexGuard<'a, State>>,
    gradient_rows: Option<Array>,
}

/// Applies the changes, each to a different parameter, and the proposed running statistics among
/// `parameters`; then clears all their gradients. If memory runs out, nothing has changed.
pub fn commit(changes: &[Change<'_>], gradient_scale: f32, parameters: &[Parameter]) -> Result<()> {
    let statistics =
        Vec::from_iter(parameters.iter().filter(|parameter| parameter.state().proposed.is_some()));
    statistics.iter().try_for_each(|statistic| statistic.make_writable())?;
    let mut prepared: Vec<_> = changes.iter().map(Prepared::new).collect::<Result<_>>()?;

    // The commit point. The cards go first, so that they work while the host updates its part.
    let devices: BTreeSet<Device> = prepared.iter().map(|prepared| prepared.state.device).collect();
    for device in devices.into_iter().rev() {
        let here = prepared.iter_mut().filter(|prepared| prepared.state.device == device);
        let updates = here.filter_map(|prepared| prepared.update(gradient_scale)).collect();
        device.backend()?.update(Updates(updates))?;
    }
    drop(prepared);
    for statistic in statistics {
        let mut state = statistic.state();
        state.proposed.take().map_or(Ok(()), |values| state.overwrite(&values))?;
    }
    parameters.iter().for_each(Parameter::clear_gradient);
    Ok(())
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
        let state = parameter.state();
        let gradient_rows = match &state.gradient {
            Some(Gradient::Rows { ids, .. }) => Some(Array::indices(state.device, ids)?),
            _ => None,
        };
        Ok(Self {
            change,
            state,
            moments: moments.iter().map(Parameter::state).collect(),
            gradient_rows,
        })
    }

    fn update(&mut self, gradient_scale: f32) -> Option<Update<'_>> {
        let State { values: Some(weights), gradient: Some(gradient), version, is_row_wise, .. } =
            &mut *self.state
        else {
            return None;
        };
        *version += 1;
        let (width, update_others) = (weights.row_len(), !*is_row_wise);
        let mut moments = self
            .moments
            .iter_mut()
            .filter_map(|moment| moment.values.as_mut().map(Array::view_mut));
        Some(Update {
            rule: self.change.rule,
            step_size: self.change.step_size,
            decay: self.change.decay,
            gradient_scale,
            weights: weights.view_mut(),
            first: moments.next(),
            second: moments.next(),
            gradient: gradient.values().view(),
            rows: self.gradient_rows.as_ref().map(|ids| GradientRows {
                indices: ids.view(),
                width,
                update_others,
            }),
        })
    }
}
