//! The backward pass of the fused head, a tile at a time.

use tealight_kernels::Product;

use super::{Operands, Softmax, TileRange, compute};
use crate::MemoryKind::{self, Scratch};
use crate::autograd::tape::{Gradients, Opened, Saved};
use crate::memory::array::Array;
use crate::parameter::{Factors, Gradient, ParameterExt, SlicedGradient};
use crate::{Parameter, Result};

const INPUT: usize = 0;
pub(super) const WEIGHT: usize = 1;
const BIAS: usize = 2;

/// The weights' gradient, which for a streamed head is never whole on the device.
enum WeightGradient {
    Unwanted,
    Whole(Opened),
    /// With the gradient of each tile so far. There are few rows, so each tile has all of them.
    Factored(Parameter, Vec<Array>),
    /// With the slice that is open.
    Sliced(SlicedGradient, Option<Array>),
}

/// `kept` has an entry for each tile, in the order of the forward pass.
pub(super) fn run(
    operands: &Operands,
    kept: Vec<Option<Array>>,
    softmax: &Softmax,
    scale: &Array,
    gradients: &mut Gradients<'_>,
) -> Result<()> {
    if kept.is_empty() {
        return Ok(());
    }
    let (input, bias) = (&operands.input, operands.bias.as_ref().map(Saved::load).transpose()?);
    let mut for_input = gradients.open(INPUT)?.map(|opened| opened.reshaped(input.shape()));
    let mut for_weight = match &operands.weight {
        _ if !gradients.wants(WEIGHT) => WeightGradient::Unwanted,
        Saved::Parameter(weight, _) if weight.is_streamed() => {
            WeightGradient::Sliced(weight.open_sliced_gradient()?, None)
        }
        Saved::Parameter(weight, _) if weight.wants_factors(input) => {
            WeightGradient::Factored(weight.clone(), Vec::new())
        }
        _ => gradients.open(WEIGHT)?.map_or(WeightGradient::Unwanted, WeightGradient::Whole),
    };
    let mut for_bias = gradients.open(BIAS)?;

    let mut kept = kept.into_iter();
    operands.for_each_tile(|range @ TileRange { rows, classes }, weight| {
        let saved = kept.next().flatten();
        let mut tile = saved.map_or_else(|| compute(input, rows, weight, Scratch), Ok)?;
        softmax.differentiate(range, &mut tile, bias.as_ref(), scale)?;
        if let Some(out) = &mut for_bias {
            let accumulate = out.accumulate || rows.start > 0;
            tile.sum_rows_into(out.array.rows_mut(classes.clone()), accumulate)?;
        }
        let tile = tile.cast(Scratch, input.dtype())?;
        if let Some(out) = &mut for_input {
            let product =
                Product::new(tile.matrix(), weight.matrix(), out.array.rows_mut(rows.clone()));
            let accumulate = out.accumulate || classes.start > 0;
            input.backend().product(Product { accumulate, ..product })?;
        }
        for_weight.add(range, &tile, input)?;
        // Freed first, so that closing a slice can reuse the memory.
        drop(tile);
        if rows.end == input.shape()[0] { for_weight.close_slice(classes.start) } else { Ok(()) }
    })?;
    match for_weight {
        WeightGradient::Unwanted => {}
        WeightGradient::Whole(opened) => gradients.close(Some(opened))?,
        WeightGradient::Factored(weight, logits) => {
            let input = input.copy(MemoryKind::Gradients, input.dtype())?;
            weight.set_gradient(Gradient::Factors(Factors { logits, input }));
        }
        WeightGradient::Sliced(gradient, _) => gradient.finish()?,
    }
    [for_input, for_bias].into_iter().try_for_each(|opened| gradients.close(opened))
}

impl WeightGradient {
    fn add(
        &mut self,
        TileRange { rows, classes }: &TileRange,
        tile: &Array,
        input: &Array,
    ) -> Result<()> {
        let (out, accumulate) = match self {
            Self::Unwanted => return Ok(()),
            Self::Whole(out) => (out.array.rows_mut(classes.clone()), out.accumulate),
            Self::Factored(_, tiles) => {
                tiles.push(tile.clone());
                return Ok(());
            }
            Self::Sliced(gradient, slice) => {
                let open = slice.take().map_or_else(|| gradient.open(classes.clone()), Ok)?;
                (slice.insert(open).view_mut(), gradient.accumulate)
            }
        };
        let product = Product::new(tile.matrix().transpose(), input.row_matrix(rows.clone()), out);
        let accumulate = accumulate || rows.start > 0;
        Ok(input.backend().product(Product { accumulate, ..product })?)
    }

    fn close_slice(&mut self, first_class: usize) -> Result<()> {
        let Self::Sliced(gradient, slice) = self else { return Ok(()) };
        slice.take().map_or(Ok(()), |slice| gradient.close(first_class, slice))
    }
}
