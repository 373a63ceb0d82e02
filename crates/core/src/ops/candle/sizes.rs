//! What a candle computation allocates, measured on a few rows of zeros.

use candle_core::{Tensor, Var};

use super::CandleCall;
use crate::{DType, Result};

/// Two sizes allow a linear extrapolation. Batch normalisation would refuse a single row.
const PROBE_ROWS: [usize; 2] = [2, 3];

#[derive(Clone)]
pub(super) struct Size {
    pub output_shape: Vec<usize>,
    /// Every intermediate tensor, all of which candle keeps until the backward pass.
    pub graph_bytes: usize,
}

impl CandleCall<'_> {
    pub(super) fn size(&self) -> Result<Size> {
        let shape = self.operands[0].1.shape();
        let Some((&rows, row_shape)) =
            shape.split_first().filter(|&(&rows, _)| rows > PROBE_ROWS[1])
        else {
            return self.measure(shape);
        };
        let probe = || {
            let [small, large] =
                PROBE_ROWS.map(|rows| self.measure(&[&[rows], row_shape].concat()).ok());
            let sizes = [small?, large?];
            let [small, large] = sizes.each_ref().map(|size| size.output_shape.split_first());
            let (small, large) = (small?, large?);
            (small.0 * PROBE_ROWS[1] == large.0 * PROBE_ROWS[0] && small.1 == large.1)
                .then_some(sizes)
        };
        // A computation that does not work row by row can only be measured whole.
        let Some([small, large]) =
            self.cache.sizes.lock().entry(row_shape.into()).or_insert_with(probe).clone()
        else {
            return self.measure(shape);
        };
        let extend = |small: usize, large: usize| {
            small + large.saturating_sub(small) * (rows - PROBE_ROWS[0])
        };
        let mut output_shape = small.output_shape;
        output_shape[0] = extend(output_shape[0], large.output_shape[0]);
        Ok(Size { output_shape, graph_bytes: extend(small.graph_bytes, large.graph_bytes) })
    }

    fn measure(&self, input_shape: &[usize]) -> Result<Size> {
        let device = self.device.to_candle()?;
        let zeros = |(index, (_, operand)): (usize, &(String, crate::Tensor))| {
            let shape = if index == 0 { input_shape } else { operand.shape() };
            Ok(match operand.dtype().is_float() {
                true => Var::zeros(shape, DType::F32.into(), &device)?.into_inner(),
                false => Tensor::zeros(shape, DType::U32.into(), &device)?,
            })
        };
        let operands: Vec<Tensor> =
            self.operands.iter().enumerate().map(zeros).collect::<Result<_>>()?;
        let result = (self.computation)(&operands)?;
        let made = result.sorted_nodes().into_iter().filter(|node| !node.is_variable());
        let graph_bytes = made.map(|node| node.elem_count() * node.dtype().size_in_bytes()).sum();
        Ok(Size { output_shape: result.dims().into(), graph_bytes })
    }
}
