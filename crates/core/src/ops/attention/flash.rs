//! Attention by a card's flash kernels. The tape keeps the output too, and a float for each query
//! and head.

use tealight_kernels::{
    ColumnRange, FLASH_ALIGNMENT, FlashAttention, FlashAttentionBackward, FlashInputs, View,
    flash_covers,
};

use super::setup::{NAME, Setup};
use crate::MemoryKind::{Activations, Scratch};
use crate::context::scope::Scope;
use crate::memory::array::Array;
use crate::ops::{begin_op_on, op_device};
use crate::{AttentionPath, DType, Device, Result, Tensor};

impl Device {
    /// How this device computes [attention](Tensor::attention) in `dtype` with heads of this width.
    /// Attention with a bias or a cache always uses matrix products.
    ///
    /// The first call for a type and width checks the flash kernels against the products. It opens
    /// the GPU, and takes none of its budget.
    pub fn attention_path(self, dtype: DType, head_width: usize) -> Result<AttentionPath> {
        if self.is_cpu() || !flash_covers(dtype, head_width) {
            return Ok(AttentionPath::NotCovered);
        }
        // A dry run asks the real card too, so that it counts the memory of the path that will run.
        Ok(self.real_backend()?.attention_path(dtype, head_width)?)
    }
}

/// Whether flash attention serves these operands in the running pass.
pub(super) fn serves(setup: &Setup, operands: &[&Tensor]) -> Result<bool> {
    let dtype = Scope::read(|scope| scope.precision.dtype());
    Ok(op_device(operands).attention_path(dtype, setup.head_width)? == AttentionPath::Flash)
}

/// `ranges` finds the queries, the keys and the values in the operands. The queries are in the first.
pub(super) fn attend(
    mut setup: Setup,
    operands: &[&Tensor],
    ranges: [ColumnRange; 3],
) -> Result<Tensor> {
    let (device, dtype) = (op_device(operands), Scope::read(|scope| scope.precision.dtype()));
    let (_span, op, moved) = begin_op_on(NAME, device, operands.iter().map(|&own| (own, dtype)))?;
    let saved = moved.iter().map(Tensor::save).collect::<Result<Vec<_>>>()?;
    setup.draw_mask(operands[0], device)?;

    let load = |operand: &Tensor| aligned(operand.load()?.cast(Scratch, dtype)?);
    let arrays = moved.iter().map(load).collect::<Result<Vec<_>>>()?;
    let (heads, mut shape) = (setup.heads(), operands[0].shape().to_vec());
    shape.pop();
    shape.push(heads.count * heads.width);
    let table = |offsets| Array::table(device, offsets);
    let offsets = [table(heads.query_offsets)?, table(heads.key_offsets)?];
    let mut output = Array::new(device, Activations, dtype, &shape)?;
    let mut log_sums = Array::new(device, Activations, DType::F32, &[output.len() / heads.width])?;
    output.backend().flash_attention(FlashAttention {
        inputs: inputs(&setup, &offsets, &views(&arrays), ranges),
        out: output.view_mut(),
        log_sums: log_sums.view_mut(),
    })?;
    let provenance = setup.provenance(ranges.map(|range| operands[range.matrix]), None, &shape);

    let output = op.finish(output.clone(), move |incoming, gradients| {
        let arrays = saved.iter().map(|saved| aligned(saved.load_as(dtype)?));
        let (arrays, incoming) = (arrays.collect::<Result<Vec<_>>>()?, aligned(incoming)?);
        let like = |array: &Array| array.new_empty(Scratch, array.dtype(), array.shape());
        let mut results = arrays.iter().map(like).collect::<Result<Vec<_>>>()?;
        let mut scratch = like(&log_sums)?;
        output.backend().flash_attention_backward(FlashAttentionBackward {
            inputs: inputs(&setup, &offsets, &views(&arrays), ranges),
            out: output.view(),
            log_sums: log_sums.view(),
            incoming: incoming.view(),
            scratch: scratch.view_mut(),
            gradients: results.iter_mut().map(Array::view_mut).collect(),
        })?;
        (0..).zip(results).try_for_each(|(input, result)| gradients.add(input, result))
    })?;
    Ok(provenance.into_iter().fold(output, |output, own| output.with_source(own.source)))
}

fn inputs<'a>(
    setup: &'a Setup,
    offsets: &'a [Array; 2],
    matrices: &'a [View<'a>],
    ranges: [ColumnRange; 3],
) -> FlashInputs<'a> {
    let offsets = offsets.each_ref().map(Array::view);
    FlashInputs { heads: setup.heads(), offsets, matrices, ranges, dropout: setup.dropout() }
}

fn views(arrays: &[Array]) -> Vec<View<'_>> {
    arrays.iter().map(Array::view).collect()
}

/// Copies a window that starts at an odd place of its storage.
fn aligned(array: Array) -> Result<Array> {
    match array.view().address().is_multiple_of(FLASH_ALIGNMENT) {
        true => Ok(array),
        false => array.copy(Scratch, array.dtype()),
    }
}
