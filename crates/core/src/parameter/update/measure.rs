//! Gradient norms, with which the host decides about overflow and clipping before a step.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::iter::zip;

use tealight_kernels::{PARTIAL_SUMS, SumSquares};

use crate::DType::F32;
use crate::MemoryKind::Scratch;
use crate::memory::array::Array;
use crate::parameter::{Factors, Gradient};
use crate::{Device, Parameter, Phase, Result, Span, Tensor};

/// The result of [`measure`].
pub struct Measured {
    /// For each parameter, the sum of its gradient's squares: zero without a gradient, and not
    /// finite after an overflow.
    pub squares: Vec<f64>,
    /// For each tensor, the sum of its elements.
    pub totals: Vec<f64>,
}

/// Reads gradient norms and the sums of small tensors, with a single wait for each device.
pub fn measure(parameters: &[Parameter], tensors: &[Tensor]) -> Result<Measured> {
    let _span = (!parameters.is_empty()).then(|| Span::of(Phase::Update, "gradient_norm"));
    let mut squares: Vec<f64> = parameters.iter().map(offloaded_squares).collect::<Result<_>>()?;
    let widen = |tensor: &Tensor| tensor.floats("a metric")?.cast(Scratch, F32);
    // The tensors, then each factored gradient's Gram matrices, then each device's partial sums.
    let mut results: Vec<Array> = tensors.iter().map(widen).collect::<Result<_>>()?;
    let (mut factored, mut by_device) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (index, parameter) in parameters.iter().enumerate() {
        let state = parameter.state();
        if let Some(Gradient::Factors(factors)) = state.gradient.get() {
            results.push(factors.gram_matrices()?);
            factored.push(index);
        } else if let Some(values) = state.gradient.get().and_then(Gradient::on_device) {
            // The cards go first, so that they work while the host sums its part.
            by_device.entry(Reverse(values.device())).or_default().push((index, values.clone()));
        }
    }
    for (&Reverse(device), gradients) in &by_device {
        let tensors = &Vec::from_iter(gradients.iter().map(|(_, values)| values.view()));
        let mut parts = Array::new(device, Scratch, F32, &[tensors.len(), PARTIAL_SUMS])?;
        device.backend()?.sum_squares(SumSquares { tensors, out: parts.view_mut() })?;
        results.push(parts);
    }

    let mut fetched: Vec<Vec<f32>> = results.iter().map(|result| vec![0.0; result.len()]).collect();
    for device in BTreeSet::from_iter(results.iter().map(Array::device)) {
        let here = zip(&results, &mut fetched).filter(|(result, _)| result.device() == device);
        let copies = here.map(|(result, out)| (result.view(), out.as_mut_slice().into()));
        device.backend()?.download(&mut Vec::from_iter(copies))?;
    }
    let (of_tensors, others) = fetched.split_at(tensors.len());
    let (grams, parts) = others.split_at(factored.len());
    zip(factored, grams).for_each(|(index, grams)| squares[index] = Factors::squares(grams));
    let parts = parts.iter().flat_map(|parts| parts.chunks(PARTIAL_SUMS));
    zip(by_device.values().flatten(), parts)
        .for_each(|((index, _), own)| squares[*index] = sum(own));
    Ok(Measured { squares, totals: of_tensors.iter().map(|values| sum(values)).collect() })
}

/// Finishes offloading a streamed parameter's gradient and sums its squares. Otherwise returns zero.
fn offloaded_squares(parameter: &Parameter) -> Result<f64> {
    if parameter.evict()? {
        parameter.evict()?;
    }
    let (_layer, state) = parameter.enter();
    let Some(Gradient::Offloaded(gradient)) = state.gradient.get() else { return Ok(0.0) };
    let mut total = 0.0;
    gradient.read_pieces(|_, piece| {
        let mut parts = [0.0f32; PARTIAL_SUMS];
        let arguments = SumSquares { tensors: &[piece], out: parts.as_mut_slice().into() };
        Device::cpu().backend()?.sum_squares(arguments)?;
        total += sum(&parts);
        Ok(())
    })?;
    Ok(total)
}

fn sum(values: &[f32]) -> f64 {
    values.iter().copied().map(f64::from).sum()
}
