//! The launches of `device/update.cu`. A call is one launch, unless it has too many tensors.

use super::Gpu;
use super::launch::{Grid, Pointer, parameters};
use super::module::{EntryPoint, TARGET};
use crate::{FactoredUpdate, PARTIAL_SUMS, Result, Rule, SumSquares, Update, Updates, ViewMut};

/// As in `device/update.cu`: the number of tensors that fit in a kernel's parameters.
const MAX_SUMMED: usize = 250;
const MAX_UPDATED: usize = if TARGET >= 70 { 256 } else { 42 };
/// As in `device/update.cu`: the side of a block's square of weights in a factored update.
const SIDE: usize = 64;

pub(super) fn sum_squares(gpu: &Gpu, args: SumSquares<'_>) -> Result<()> {
    #[derive(Clone, Copy, Default)]
    #[repr(C)]
    struct Summed {
        data: Pointer,
        len: usize,
    }
    #[repr(C)]
    struct Parameters {
        out: Pointer,
        tensors: [Summed; MAX_SUMMED],
    }
    let mut rest = args.out;
    for tensors in args.tensors.chunks(MAX_SUMMED) {
        let out;
        (out, rest) = rest.split_at(tensors.len() * PARTIAL_SUMS);
        let mut parameters = Parameters { out: out.into(), tensors: [Summed::default(); _] };
        for (entry, &tensor) in parameters.tensors.iter_mut().zip(tensors) {
            *entry = Summed { data: tensor.into(), len: tensor.len() };
        }
        let grid = Grid(PARTIAL_SUMS, tensors.len());
        // SAFETY: the grid has a row for each entry that was filled, and a block for each sum.
        unsafe { gpu.launch(EntryPoint::sum_squares, grid, &parameters) }?;
    }
    Ok(())
}

pub(super) fn update(gpu: &Gpu, Updates(updates): Updates<'_>) -> Result<()> {
    for updates in updates.chunks(MAX_UPDATED) {
        let mut table = [Entry { end_block: u32::MAX, ..Entry::default() }; MAX_UPDATED];
        let mut blocks = 0;
        for (entry, update) in table.iter_mut().zip(updates) {
            *entry = Entry::new(update, blocks);
            blocks = entry.end_block;
        }
        // SAFETY: each block belongs to an entry that was filled from checked views, and the kernel
        // checks the indices.
        unsafe { gpu.launch(EntryPoint::update, Grid(blocks as usize, 1), &table) }?;
    }
    Ok(())
}

pub(super) fn factored_update(gpu: &Gpu, args: FactoredUpdate<'_>) -> Result<()> {
    let ([left, right], width) = (args.factors(), args.width);
    let update = Entry { rows: left.rows, width, ..Entry::new(&args.update, 0) };
    let parameters = parameters! {
        update: Entry,
        right: Pointer = right.data,
        depth: usize = right.rows,
    };
    let grid = Grid(left.rows.div_ceil(SIDE) * width.div_ceil(SIDE), 1);
    // SAFETY: the views are checked against these sizes, and the kernel keeps inside them.
    unsafe { gpu.launch(EntryPoint::factored_update, grid, &parameters) }
}

#[derive(Clone, Copy, Default)]
#[repr(u16)]
enum RuleName {
    #[default]
    Plain,
    Momentum,
    Adam,
    RmsProp,
}

#[derive(Clone, Copy, Default, PartialEq)]
#[repr(u16)]
enum Coverage {
    #[default]
    Dense,
    ListedRows,
    AllRows,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Entry {
    weights: Pointer,
    first: Pointer,
    second: Pointer,
    gradient: Pointer,
    indices: Pointer,
    rows: usize,
    width: usize,
    index_count: u32,
    end_block: u32,
    rule: RuleName,
    coverage: Coverage,
    /// The first rate or the momentum, the second rate, the root's scale, and epsilon.
    constants: [f32; 4],
    step_size: f32,
    decay: f32,
    gradient_scale: f32,
}

impl Entry {
    fn new(update: &Update<'_>, first_block: u32) -> Self {
        let (rule, constants) = match update.rule {
            Rule::Plain => (RuleName::Plain, [0.0; 4]),
            Rule::Momentum { momentum } => (RuleName::Momentum, [momentum, 0.0, 0.0, 0.0]),
            Rule::Adam { first_rate, second_rate, root_scale, epsilon } => {
                (RuleName::Adam, [first_rate, second_rate, root_scale, epsilon])
            }
            Rule::RmsProp { rate, epsilon } => (RuleName::RmsProp, [rate, 0.0, 0.0, epsilon]),
        };
        let len = update.weights.view().len();
        let (coverage, rows, width) = match update.rows {
            None => (Coverage::Dense, 1, len),
            Some(rows) if rows.update_others => (Coverage::AllRows, len / rows.width, rows.width),
            Some(rows) => (Coverage::ListedRows, len / rows.width, rows.width),
        };
        let indices = update.rows.map(|rows| rows.indices);
        let index_count = indices.map_or(0, |indices| indices.len());
        let visited_rows = if coverage == Coverage::ListedRows { index_count } else { rows };
        let Grid(blocks, _) = Grid::over_quads(visited_rows, width);
        Self {
            weights: update.weights.view().into(),
            first: update.first.as_ref().map(ViewMut::view).into(),
            second: update.second.as_ref().map(ViewMut::view).into(),
            gradient: update.gradient.into(),
            indices: indices.into(),
            rows,
            width,
            // Indices rise strictly, so their number fits their type.
            index_count: index_count as u32,
            end_block: first_block + blocks as u32,
            rule,
            coverage,
            constants,
            step_size: update.step_size,
            decay: update.decay,
            gradient_scale: update.gradient_scale,
        }
    }
}
