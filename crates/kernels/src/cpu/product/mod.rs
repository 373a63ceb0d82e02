//! The matrix product.
//!
//! A task is a rectangle of the output, which one thread computes from start to end. The depth (the
//! inner dimension) is split into slabs. For each slab, the thread packs a block of the right
//! operand into panels that stay in the L2 cache, and multiplies the left operand's rows by them.
//! The order of an element's sum depends on the depth alone: not on the tasks, the threads, the
//! other rows, or whether the right operand was packed beforehand.

mod denormals;
mod microkernel;
mod pairs;
mod panels;
mod partition;
mod small;
mod strips;
mod task;
mod thin;
mod tile;
mod vector;
pub(super) mod workspace;

use parking_lot::Mutex;

pub(super) use self::panels::{check_len, pack, packed_len};
use self::partition::Partition;
pub(super) use self::small::{Extent, Panels};
pub(super) use self::strips::Strips;
use self::task::Operands;
use super::{elementwise, parallel};
use crate::{Fill, Product, Result};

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
    let partition = Partition::new(&args, super::threads());
    let operands = Operands::new(args, &partition);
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
