use std::collections::BTreeSet;

use tealight_kernels::{PARTIAL_SUMS, SumSquares, View};

use crate::{
    DType::F32,
    Device,
    MemoryKind::Scratch,
    Parameter, Phase, Result, Span, Tensor,
    memory::array::Array,
    parameter::{Factors, Gradient},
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
    let _span = (!parameters.is_empty()).then(|| Span::of(Phase::Update, "gradient_norm"));
    let mut squares: Vec<f64> = parameters.iter().map(resting_squares).collect::<Result<_>>()?;
    let gradient =
        |parameter: &Parameter| parameter.state().gradient.as_ref()?.on_device().cloned();
    let gradients: Vec<Option<Array>> = parameters.iter().map(gradient).collect();
    let mut results: Vec<Array> = tensors
        .iter()
        .map(|tensor| tensor.floats("a metric")?.cast(Scratch, F32))
        .collect::<Result<_>>()?;

    let mut factored = Vec::new();
    for (index, parameter) in parameters.iter().enumerate() {
        if let Some(Gradient::Factors(factors)) = &parameter.state().gradient {
            results.push(factors.gram_matrices()?);
            factored.push(index);
        }
    }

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
    let (for_tensors, rest) = fetched.split_at(tensors.len());
    let (for_factors, for_gradients) = rest.split_at(factored.len());
    for (index, grams) in factored.into_iter().zip(for_factors) {
        squares[index] = Factors::squares(grams);
    }
    for (index, parts) in
        members.into_iter().zip(for_gradients.iter().flat_map(|parts| parts.chunks(PARTIAL_SUMS)))
    {
        squares[index] = total(parts);
    }
    Ok(Measured { squares, totals: for_tensors.iter().map(|values| total(values)).collect() })
}

/// Sends the parameter's visitors home, and sums the squares of a gradient that rests there.
fn resting_squares(parameter: &Parameter) -> Result<f64> {
    parameter.begin_leaving()?;
    let (_owner, mut state) = (parameter.enter(), parameter.state());
    state.rest_gradient(parameter.shape())?;
    let Some(Gradient::Resting(gradient)) = &state.gradient else { return Ok(0.0) };
    let mut total = 0.0;
    gradient.read_pieces(|_, piece| {
        let mut parts = [0.0f32; PARTIAL_SUMS];
        let arguments = SumSquares { tensors: &[piece], out: parts.as_mut_slice().into() };
        Device::cpu().backend()?.sum_squares(arguments)?;
        total += parts.into_iter().map(f64::from).sum::<f64>();
        Ok(())
    })?;
    Ok(total)
}
