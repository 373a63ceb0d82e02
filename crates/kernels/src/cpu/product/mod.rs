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

use parking_lot::Mutex;

pub(super) use self::denormals::accumulate;
use self::microkernel::Microkernel;
pub(super) use self::panels::{check_len, pack, packed_len};
use self::partition::Partition;
pub(super) use self::small::{Extent, Panels};
pub(super) use self::strips::Strips;
use self::task::Operands;
use super::{elementwise, parallel};
use crate::{DType, Fill, Product, Result};

impl Product<'_> {
    /// Where a product may be sliced along its depth, given the type of its left operand.
    ///
    /// On the CPU, slices that start at multiples of this, have `whole_depth` set and are accumulated
    /// in order into float32 give the same bits as the whole product.
    pub fn depth_step(whole_depth: usize, left: DType) -> usize {
        Microkernel::chosen(left).slab_depth(whole_depth)
    }
}

pub(super) fn product(args: Product<'_>) -> Result<()> {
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
    if let Some(right) = kernel.right_in_place(args.right)
        && few_rows::suits(&args, right, kernel)
    {
        return few_rows::product(Product { right, ..args }, kernel, kernel.steps(slab_depth));
    }
    let partition = Partition::new(&args, slab_depth, super::threads());
    let operands = Operands::new(args, slab_depth, &partition);
    let outcome = Mutex::new(Ok(()));
    parallel::with_work_stealing(partition.threads, partition.tasks(), |tasks| {
        // SAFETY: each task goes to one thread, once.
        let run = |space: &mut [f32]| tasks.for_each(|task| unsafe { operands.run(task, space) });
        if let Err(error) = workspace::with(operands.workspace_len(), run) {
            *outcome.lock() = Err(error);
        }
    });
    outcome.into_inner()
}
