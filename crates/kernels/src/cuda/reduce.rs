//! The thread layout of `device/reduce.cuh`, and the launch of `device/reduce.cu`.

use super::Gpu;
use super::launch::{BLOCK_THREADS, Floats, Grid, parameters, quads_in};
use super::module::EntryPoint;
use crate::{Reduce, Reduction, Result};

/// Eight quads of float32 are a cache line. This and `MAX_SPLIT_BLOCKS` size the scratch array.
const MAX_COLUMNS: usize = 8;

/// Each result is split over several blocks until there are about this many, which fills any card.
const MAX_SPLIT_BLOCKS: usize = 1024;

/// With fewer items for each thread, merging the threads' parts would be most of the work.
const ITEMS_PER_THREAD: usize = 8;

/// Depends on the shape alone, so a sum has the same order on every card.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct ReduceLayout {
    shape: [usize; 3],
    lanes: u32,
    columns: u32,
}

impl ReduceLayout {
    /// The layout for reducing the middle dimension of a shape that counts items.
    pub fn new(shape: [usize; 3]) -> (Self, Grid) {
        Self::of_items(shape, 1)
    }

    /// The same for items of several quads, of which the scratch array holds fewer.
    pub fn of_items(shape @ [outer, len, inner]: [usize; 3], quads: usize) -> (Self, Grid) {
        let columns = inner.min(MAX_COLUMNS).next_power_of_two();
        let useful_lanes = len.div_ceil(ITEMS_PER_THREAD);
        let lanes = useful_lanes.min(BLOCK_THREADS / columns).next_power_of_two();
        let strips = outer * inner.div_ceil(columns);
        let blocks = strips.div_ceil(BLOCK_THREADS / (lanes * columns));
        // More than one only if the lanes fill a block, which then has a single strip.
        let splits = (useful_lanes / lanes).min(MAX_SPLIT_BLOCKS / quads / blocks.max(1)).max(1);
        (Self { shape, lanes: lanes as u32, columns: columns as u32 }, Grid(blocks, splits))
    }
}

pub(super) fn reduce(gpu: &Gpu, args: Reduce<'_>) -> Result<()> {
    let [outer, len, inner] = args.shape;
    let items = if inner == 1 { quads_in(len) } else { len };
    let (layout, grid) = ReduceLayout::new([outer, items, quads_in(inner)]);
    let parameters = parameters! {
        layout: ReduceLayout,
        len: usize,
        inner: usize,
        input: Floats = args.input,
        out: Floats = args.out,
        is_max: bool = args.reduction == Reduction::Max,
        accumulate: bool = args.accumulate,
    };
    // SAFETY: the layout covers the shape that was checked, and keeps within the scratch array.
    unsafe { gpu.launch(EntryPoint::reduce, grid, &parameters) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_results_of_many_items_still_fill_a_card() {
        let softmax_tile = [64, quads_in(200_000), 1];
        let column_sums = [1, 6400, quads_in(2048)];
        let whole_sum = [1, quads_in(10_000_000), 1];
        for shape in [softmax_tile, column_sums, whole_sum] {
            let (_, Grid(blocks, splits)) = ReduceLayout::new(shape);
            assert!((512..=MAX_SPLIT_BLOCKS).contains(&(blocks * splits)), "{shape:?}");
        }
    }
}
