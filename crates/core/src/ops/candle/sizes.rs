//! What a candle computation allocates, measured on a few rows of zeros.

use std::iter::zip;

use candle_core::{Tensor, Var};

use super::{CandleCall, remembered};
use crate::{DType, Result};

/// Three sizes allow a quadratic extrapolation. Batch normalisation would refuse a single row.
const PROBE_ROWS: [usize; 3] = [2, 3, 4];

#[derive(Clone)]
pub(super) struct Size {
    pub output_shape: Vec<usize>,
    pub output_dtype: DType,
    /// Every intermediate tensor, all of which candle keeps until the backward pass.
    pub graph_bytes: usize,
}

impl CandleCall<'_> {
    pub(super) fn size(&self) -> Result<Size> {
        let rows = self.operands[0].1.shape().first();
        let Some(&rows) = rows.filter(|&&rows| rows >= PROBE_ROWS[2]) else {
            return self.measure(None);
        };
        let probe = || {
            let [small, middle, large] = PROBE_ROWS.map(|rows| self.measure(Some(rows)).ok());
            let sizes = [small?, middle?, large?];
            let is_predicted = |(size, rows): (&Size, usize)| {
                output_shape_for(&sizes, rows).is_some_and(|shape| shape == size.output_shape)
            };
            zip(&sizes, PROBE_ROWS).all(is_predicted).then_some(sizes)
        };
        let key = self.shapes_with(|_| Some(0), 0);
        // A computation that does not work row by row can only be measured whole.
        let Some(sizes) = remembered(&self.cache.sizes, key, probe) else {
            return self.measure(None);
        };
        let Some(output_shape) = output_shape_for(&sizes, rows) else { return self.measure(None) };
        let [small, middle, large] = sizes.each_ref().map(|size| size.graph_bytes);
        let (slope, more) = (middle.saturating_sub(small), rows - PROBE_ROWS[0]);
        let bend = large.saturating_sub(middle).saturating_sub(slope);
        let quadratic = bend.saturating_mul(more).saturating_mul(more - 1) / 2;
        let graph_bytes = quadratic.saturating_add(small + slope * more);
        Ok(Size { output_shape, graph_bytes, output_dtype: sizes[0].output_dtype })
    }

    /// Measures with so many rows in each input, or with the inputs' own shapes.
    fn measure(&self, rows: Option<usize>) -> Result<Size> {
        let device = self.device.to_candle()?;
        let shapes = self.shapes_with(|_| rows.map(|_| 0), rows.unwrap_or(0));
        let zeros = |((_, operand), shape): (&(String, crate::Tensor), Vec<usize>)| {
            Ok(match operand.dtype().is_float() {
                true => Var::zeros(shape, DType::F32.into(), &device)?.into_inner(),
                false => Tensor::zeros(shape, DType::U32.into(), &device)?,
            })
        };
        let operands: Vec<Tensor> =
            zip(&self.operands, shapes).map(zeros).collect::<Result<_>>()?;
        let result = (self.computation)(&operands)?;
        let made = result.sorted_nodes().into_iter().filter(|node| !node.is_variable());
        let graph_bytes = made.map(|node| node.elem_count() * node.dtype().size_in_bytes()).sum();
        let output_dtype = if result.dtype().is_float() { DType::F32 } else { DType::U32 };
        Ok(Size { output_shape: result.dims().into(), output_dtype, graph_bytes })
    }
}

/// `None` unless the output is a scalar or its first dimension grows with the rows.
fn output_shape_for([small, middle, _]: &[Size; 3], rows: usize) -> Option<Vec<usize>> {
    let size = |(dimension, (&small, &middle)): (usize, (&usize, &usize))| match small
        * PROBE_ROWS[1]
        == middle * PROBE_ROWS[0]
    {
        true => Some((middle - small) * rows),
        false => (dimension > 0).then_some(small),
    };
    zip(&small.output_shape, &middle.output_shape).enumerate().map(size).collect()
}
