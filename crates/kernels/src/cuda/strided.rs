//! The launch of `device/strided.cu`, after merging the shape's dimensions.

use super::Gpu;
use super::launch::{Floats, Grid, parameters, quads_in};
use super::module::EntryPoint;
use crate::args::{Dimension, merge_dimensions};
use crate::{Binary, MAX_RANK, Operator, Result, Strided, StridedCopy};

/// Eight float32 fill a sector, the least that a card reads from memory.
const TRANSPOSE_BAND: usize = 8;

#[derive(Clone, Copy)]
#[repr(u32)]
enum Operation {
    Left,
    Add,
    Subtract,
    Multiply,
    Divide,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Maximum,
    Minimum,
    Power,
    Where,
    Unless,
}

#[repr(C)]
struct Parameters {
    operation: Operation,
    band_shift: u32,
    items: usize,
    rank: usize,
    /// With the strides of the left operand, the right one and the output.
    dimensions: [Dimension<3>; MAX_RANK],
    operands: [Floats; 3],
}

pub(super) fn copy(gpu: &Gpu, args: StridedCopy<'_>) -> Result<()> {
    let out = Strided { data: args.out.view(), strides: args.out_strides };
    let operation = if args.accumulate { Operation::Add } else { Operation::Left };
    combine(gpu, operation, args.shape, [args.source, out, out])
}

pub(super) fn binary(gpu: &Gpu, args: Binary<'_>) -> Result<()> {
    let operation = match args.operator {
        Operator::Add => Operation::Add,
        Operator::Subtract => Operation::Subtract,
        Operator::Multiply => Operation::Multiply,
        Operator::Divide => Operation::Divide,
        Operator::Equal => Operation::Equal,
        Operator::NotEqual => Operation::NotEqual,
        Operator::Less => Operation::Less,
        Operator::LessOrEqual => Operation::LessOrEqual,
        Operator::Maximum => Operation::Maximum,
        Operator::Minimum => Operation::Minimum,
        Operator::Power => Operation::Power,
        Operator::Where => Operation::Where,
        Operator::Unless => Operation::Unless,
    };
    let mut strides = [1usize; MAX_RANK];
    for axis in (1..args.shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(args.shape[axis]);
    }
    let out = Strided { data: args.out.view(), strides: &strides[..args.shape.len()] };
    combine(gpu, operation, args.shape, [args.left, args.right, out])
}

/// The last of the operands is the output.
fn combine(gpu: &Gpu, operation: Operation, shape: &[usize], operands: [Strided; 3]) -> Result<()> {
    if shape.contains(&0) {
        return Ok(());
    }
    let mut dimensions = [Dimension { size: 1, strides: [0; 3] }; MAX_RANK];
    let rank = merge_dimensions(shape, operands.map(|operand| operand.strides), &mut dimensions);
    if let [Dimension { size: len, strides: [1, 1, 1] }] = dimensions[..rank] {
        let [left, right, out] = operands.map(|operand| Floats::from(operand.data));
        let parameters = parameters! { operation: Operation, len: usize, left: Floats, right: Floats, out: Floats };
        let grid = Grid::over_octets(1, len);
        // SAFETY: each view has been checked for `len` neighbouring elements.
        return unsafe { gpu.launch(EntryPoint::combine_contiguous, grid, &parameters) };
    }
    let band = arrange_for_reading(&mut dimensions[..rank]);
    let rows: usize = dimensions[1..].iter().map(|dimension| dimension.size).product();
    let items = rows.next_multiple_of(band) * quads_in(dimensions[0].size);
    let operands = operands.map(|operand| operand.data.into());
    let parameters =
        Parameters { operation, band_shift: band.ilog2(), items, rank, dimensions, operands };
    // SAFETY: the dimensions reach the same elements as the shape and strides that were checked,
    // and no two threads write the same one.
    unsafe { gpu.launch(EntryPoint::combine, Grid::over(items), &parameters) }
}

/// If an input is contiguous along an outer dimension, makes that dimension the rows. Returns the
/// number of rows in a band, which neighbouring threads go down.
fn arrange_for_reading(dimensions: &mut [Dimension<3>]) -> usize {
    let Some((inner, outer)) = dimensions.split_first_mut() else { return 1 };
    let contiguous_axis = (0..2)
        .filter(|&input| inner.strides[input] > 1)
        .find_map(|input| outer.iter().position(|dimension| dimension.strides[input] == 1));
    let Some(axis) = contiguous_axis else { return 1 };
    outer.swap(0, axis);
    TRANSPOSE_BAND
}
