//! The launches of the two passes, and the Rust mirrors of the types in `device/flash/`.

use super::variant::{BLOCK_ROWS, Variant};
use crate::cuda::Gpu;
use crate::cuda::launch::{Grid, Pointer, parameters};
use crate::cuda::row_threads::Mask;
use crate::{
    ColumnRange, FlashAttention, FlashAttentionBackward, FlashInputs, MAX_FLASH_ROWS, Result, View,
};

#[derive(Clone, Copy)]
#[repr(C)]
struct Matrix {
    data: Pointer,
    stride: usize,
}

impl Matrix {
    fn whole(view: View<'_>, stride: usize) -> Self {
        Self { data: view.into(), stride }
    }

    fn part(view: View<'_>, range: ColumnRange) -> Self {
        let address = view.address() + range.first_column * view.dtype().bytes();
        Self { data: Pointer(address as u64), stride: range.row_len }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Side {
    offsets: Pointer,
    rows: u32,
    reach_back: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Inputs {
    matrices: [Matrix; 3],
    queries: Side,
    keys: Side,
    mask: Mask,
    sequences: u32,
    heads: u32,
    per_key_head: u32,
    scale: f32,
}

impl From<FlashInputs<'_>> for Inputs {
    fn from(inputs: FlashInputs<'_>) -> Self {
        let FlashInputs { heads, offsets, matrices, ranges, dropout } = inputs;
        let reach = heads.window.min(MAX_FLASH_ROWS as u32) - 1;
        let side = |on_card: View<'_>, on_host: &[u32], reach_back| Side {
            offsets: on_card.into(),
            rows: on_host[heads.sequences()],
            reach_back,
        };
        Self {
            matrices: ranges.map(|range| Matrix::part(matrices[range.matrix], range)),
            queries: side(offsets[0], heads.query_offsets, reach),
            keys: side(offsets[1], heads.key_offsets, if heads.is_causal { 0 } else { reach }),
            mask: dropout.into(),
            sequences: heads.sequences() as u32,
            heads: heads.count as u32,
            per_key_head: heads.per_key_head() as u32,
            scale: heads.scale,
        }
    }
}

impl Inputs {
    /// The blocks that `find_work` expects, or none if the side has no rows.
    fn grid(&self, side: Side, heads: usize) -> Option<Grid> {
        let blocks = side.rows as usize / BLOCK_ROWS + self.sequences as usize;
        (side.rows > 0).then_some(Grid(blocks, heads))
    }
}

/// The arguments must have passed their check, and have the variant's type and width.
pub(super) fn forward(gpu: &Gpu, variant: &Variant, args: FlashAttention<'_>) -> Result<()> {
    let (heads, inputs) = (args.inputs.heads, Inputs::from(args.inputs));
    let parameters = parameters! {
        inputs: Inputs,
        out: Matrix = Matrix::whole(args.out.view(), heads.features()),
        log_sums: Pointer = args.log_sums,
    };
    let Some(grid) = inputs.grid(inputs.queries, heads.count) else { return Ok(()) };
    // SAFETY: the views were checked against the numbers of rows, which the kernel keeps within.
    unsafe { variant.forward.launch(gpu, grid, &parameters) }
}

/// As [`forward`].
pub(super) fn backward(
    gpu: &Gpu,
    variant: &Variant,
    args: FlashAttentionBackward<'_>,
) -> Result<()> {
    let (heads, inputs) = (args.inputs.heads, Inputs::from(args.inputs));
    let gradient = |range: ColumnRange| Matrix::part(args.gradients[range.matrix].view(), range);
    let parameters = parameters! {
        inputs: Inputs,
        out: Matrix = Matrix::whole(args.out, heads.features()),
        incoming: Matrix = Matrix::whole(args.incoming, heads.features()),
        gradients: [Matrix; 3] = args.inputs.ranges.map(gradient),
        log_sums: Pointer = args.log_sums,
        levels: Pointer = args.scratch.view(),
    };
    for (kernel, grid) in [
        (&variant.backward_queries, inputs.grid(inputs.queries, heads.count)),
        (&variant.backward_keys, inputs.grid(inputs.keys, heads.key_count)),
    ] {
        // SAFETY: the views were checked against the numbers of rows, which the kernels keep within.
        grid.map_or(Ok(()), |grid| unsafe { kernel.launch(gpu, grid, &parameters) })?;
    }
    Ok(())
}
