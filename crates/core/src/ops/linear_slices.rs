//! The two products of `linear` that read its weight. A weight that is in its file or streamed may come
//! a slice of rows at a time, so that it is never whole in memory, or in a wider type.

use std::ops::Range;

use tealight_kernels::{LowRank, Matrix, Product};

use crate::DType::F32;
use crate::MemoryKind::Scratch;
use crate::autograd::tape::{Gradients, Saved};
use crate::memory::array::{Array, for_each_chunk};
use crate::parameter::WeightRows;
use crate::{DType, Result};

/// `output = input × weightᵀ` or `output += input × weightᵀ`, for `input` of `[rows, inputs]`.
/// An `adapter` of `[rows, rank]` and `[outputs, rank]` adds the first times the second's transpose.
pub(super) fn multiply(
    input: &Array,
    weight: &Saved,
    adapter: Option<[&Array; 2]>,
    output: &mut Array,
    accumulate: bool,
) -> Result<()> {
    let (len, outputs) = (output.len(), output.shape().last().copied().unwrap_or(1));
    for_each_slice(weight, input, |columns, slice| {
        let out = output.view_mut().slice(columns.start..len);
        Ok(input.backend().product(Product {
            out_stride: (columns.len() < outputs).then_some(outputs),
            accumulate,
            nf4_start: slice.nf4_start,
            low_rank: adapter.map(|[narrow, up]| LowRank {
                left: narrow.matrix(),
                right: up.row_matrix(columns).transpose(),
            }),
            ..Product::new(input.matrix(), slice.matrix().transpose(), out)
        })?)
    })
}

/// Adds `incoming × weight` to the gradient of the op's first operand. `incoming` is `[rows, outputs]`.
/// An `adapter` of `[rows, rank]` and `[rank, inputs]` adds their product too.
pub(super) fn add_input_gradient(
    incoming: &Array,
    weight: &Saved,
    adapter: Option<[&Array; 2]>,
    inputs: usize,
    gradients: &mut Gradients<'_>,
) -> Result<()> {
    let (rows, outputs) = (incoming.shape()[0], incoming.row_len());
    let low_rank =
        adapter.map(|[left, down]| LowRank { left: left.matrix(), right: down.matrix() });
    let write = |out: &mut Array, accumulate: bool| {
        for_each_slice(weight, incoming, |columns, slice| {
            let data = incoming.view().slice(columns.start..incoming.len());
            let left = Matrix { stride: outputs, ..Matrix::new(data, rows, columns.len()) };
            Ok(incoming.backend().product(Product {
                accumulate: accumulate || columns.start > 0,
                whole_depth: (columns.len() < outputs).then_some(outputs),
                nf4_start: slice.nf4_start,
                low_rank: low_rank.filter(|_| columns.end == outputs),
                ..Product::new(left, slice.matrix(), out.view_mut())
            })?)
        })
    };
    let dtype = incoming.dtype();
    let is_sliced = || slice_height(weight, dtype).is_some_and(|height| height < outputs);
    if dtype == F32 || !gradients.wants(0) || !is_sliced() {
        return gradients.write(0, write);
    }
    // In 16 bits, each slice would round the sum again.
    let mut sums = incoming.new_empty(Scratch, F32, &[rows, inputs])?;
    write(&mut sums, false)?;
    gradients.add(0, sums)
}

/// A whole weight, for a product with `left`. The CPU rounds it inside the product.
pub(super) fn load_whole(weight: &Saved, left: &Array) -> Result<Array> {
    if left.device().is_cpu() { weight.load() } else { weight.load_as(left.dtype()) }
}

fn slice_height(weight: &Saved, dtype: DType) -> Option<usize> {
    weight.streamed_height().or_else(|| weight.slice_height(dtype))
}

/// Passes each range of the weight's rows to `each`, with those rows in a form that goes with `left`.
fn for_each_slice(
    weight: &Saved,
    left: &Array,
    mut each: impl FnMut(Range<usize>, &WeightRows) -> Result<()>,
) -> Result<()> {
    let dtype = left.dtype();
    let (Saved::Parameter(parameter, _), Some(height)) = (weight, slice_height(weight, dtype))
    else {
        let whole = load_whole(weight, left)?;
        return each(0..whole.shape()[0], &whole.into());
    };
    parameter.state().usage.has_linear = true;
    let outputs = if left.len() == 0 { 0 } else { parameter.shape()[0] };
    for_each_chunk(outputs, height, |rows| {
        weight.expect_unchanged()?;
        let slice = match parameter.load_nf4_on_cpu(rows.clone())? {
            Some(codes) => codes,
            None => weight.load_slice(rows.clone(), dtype)?.into(),
        };
        each(rows, &slice)
    })
}
