//! The matrix product.
//!
//! A task is a rectangle of the output, which one thread computes from start to end. The depth (the
//! inner dimension) is split into slabs. For each slab, the thread packs a block of the right
//! operand into panels that fill a quarter of the L2 cache, and multiplies the left operand's rows by them.
//! The order of an element's sum depends on the depth alone: not on the tasks, the threads, the
//! other rows, or whether the right operand was packed beforehand.

pub(super) mod denormals;
mod few_rows;
mod microkernel;
mod pairs;
mod panels;
mod partition;
mod right;
mod small;
mod strips;
mod task;
mod thin;
mod tile;
pub(super) mod vector;
pub(super) mod widening;
#[cfg(target_arch = "x86_64")]
mod widening_x86;
pub(super) mod workspace;

pub(super) use self::denormals::accumulate;
use self::microkernel::Microkernel;
pub(super) use self::panels::{check_len, pack, packed_len};
use self::partition::Partition;
pub(super) use self::small::{Extent, Panels};
pub(super) use self::strips::Strips;
use self::task::Operands;
use super::elementwise;
use crate::{DType, Fill, LowRank, Product, Result};

impl Product<'_> {
    /// With at most this many rows, the CPU may read a transposed right operand in place.
    pub const FEW_ROWS: usize = few_rows::MAX_ROWS;

    /// Where a product may be sliced along its depth, given the type of its left operand.
    ///
    /// On the CPU, slices that start at multiples of this, have `whole_depth` set and are accumulated
    /// in order into float32 give the same bits as the whole product.
    pub fn depth_step(whole_depth: usize, left: DType) -> usize {
        Microkernel::chosen(left).slab_depth(whole_depth)
    }
}

pub(super) fn product(mut args: Product<'_>) -> Result<()> {
    if let Some(packed) = args.packed_right {
        panels::check_len("product", args.right, packed)?;
    }
    if args.left.columns == 0 || args.out.view().is_empty() {
        if !args.accumulate {
            elementwise::fill(Fill { out: args.out, value: 0.0 });
        }
        return Ok(());
    }
    let (kernel, depth) = (Microkernel::chosen(args.left.data.dtype()), args.left.columns);
    let slab_depth = kernel.slab_depth(args.whole_depth.unwrap_or(depth));
    if few_rows::suits(&args, kernel) {
        let main = Product { out: args.out.reborrow(), ..args };
        few_rows::product(main, kernel, kernel.steps(slab_depth))?;
        let Some(LowRank { left, right }) = args.low_rank else { return Ok(()) };
        let (out_stride, term) = (args.out_stride, Product::new(left, right, args.out));
        return product(Product { out_stride, accumulate: true, ..term });
    }
    let partition = Partition::new(&args, slab_depth, super::threads());
    let operands = Operands::new(args, slab_depth, &partition);
    // SAFETY: each task goes to one thread, once.
    let run = |task: usize, space: &mut [f32]| unsafe { operands.run(task, space) };
    workspace::share_out(partition.threads, partition.tasks(), operands.workspace_len(), run)
}
