//! A few rows times a transposed matrix, as in generation. The time goes into reading the matrix,
//! so it is read once and transposed in registers. The sums have the same bits as a tile's.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use half::{bf16, f16};

use super::denormals::FlushToZero;
use super::microkernel::Microkernel;
use super::right::Right;
use super::widening::{MAX_BLOCK_WIDTH, Widening};
use super::workspace;
use crate::cpu::convert::copy;
use crate::cpu::parallel::{TASKS_PER_THREAD, run, spans};
use crate::cpu::pool;
use crate::cpu::prefetch::{CACHE_LINE, prefetch};
use crate::{DType, Element, Matrix, Product, Result, ViewMut};

/// With more rows, packing is faster.
pub(super) const MAX_ROWS: usize = 24;
const MAX_ROWS_OF_PAIRS: usize = 16;
/// The most rows whose sums stay in registers.
const MAX_HEIGHT: usize = 8;
/// The most floats in a vector, on any instruction set.
const MAX_LANES: usize = 16;
/// The most elements in a left operand that has to be converted, which is done all at once.
const MAX_CONVERTED: usize = 64 * 1024;
/// The fewest multiplications that are worth handing to another thread.
const GRAIN: usize = 16 * 1024;

/// A product that [`suits`] this kernel, or some of its columns. The left operand is words, and the
/// right one has an element for each of them.
pub(super) struct FewRows<'a> {
    args: Product<'a>,
    slab_depth: usize,
}

pub(super) fn suits(args: &Product<'_>, kernel: Microkernel) -> bool {
    let Product { left, packed_right, batches, .. } = args;
    let (right, depth) = (Right::of(args), left.columns);
    let is_in_steps = match right.as_stored() {
        Some(stored) => kernel.right_in_place(stored).is_some(),
        None => converted_len(right) <= 2 * MAX_CONVERTED && depth.is_multiple_of(2),
    };
    let holds_a_block =
        args.right.columns >= MAX_LANES && depth * right.element_bytes() >= CACHE_LINE;
    !left.transposed
        && left.rows <= if kernel.takes_pairs { MAX_ROWS_OF_PAIRS } else { MAX_ROWS }
        && (left.data.dtype() == DType::F32 || left.rows * kernel.steps(depth) <= MAX_CONVERTED)
        && right.is_transposed()
        && is_in_steps
        && holds_a_block
        && packed_right.is_none()
        && (args.low_rank.is_none() || args.out.view().dtype() == DType::F32)
        && *batches == 1
}

/// The floats that hold one vector of columns after their conversion.
fn converted_len(right: Right<'_>) -> usize {
    (MAX_LANES * right.shape()[0] * right.element_bytes()).div_ceil(size_of::<f32>())
}

/// A slab has `slab_depth` steps. Any low-rank term is left to the caller.
pub(super) fn product(args: Product<'_>, kernel: Microkernel, slab_depth: usize) -> Result<()> {
    assert!(suits(&args, kernel));
    let right = Right::of(&args);
    if let Some(left) = kernel.left_in_place(args.left) {
        return share_out(Product { left, ..args }, right, kernel, slab_depth);
    }
    let (rows, steps, mut outcome) = (args.left.rows, kernel.steps(args.left.columns), Ok(()));
    workspace::with(rows * steps, |words| {
        kernel.read_left(args.left, words, steps);
        let left = Matrix::new((&*words).into(), rows, steps);
        outcome = share_out(Product { left, ..args }, right, kernel, slab_depth);
    })?;
    outcome
}

fn share_out(
    args: Product<'_>,
    right: Right<'_>,
    kernel: Microkernel,
    slab_depth: usize,
) -> Result<()> {
    let [depth, columns] = right.shape();
    let threads = pool::threads().min(args.left.rows * depth * columns / GRAIN).max(1);
    let width = columns.div_ceil(threads * TASKS_PER_THREAD).next_multiple_of(MAX_LANES);
    // Computes some columns of the output, counted from `first`, at which `right` starts.
    let multiply = |right: Matrix<'_>, first: usize, columns: Range<usize>| {
        let (out, out_stride) = (args.out.view(), Some(args.out_stride()));
        let right = kernel.right_in_place(right).expect("the product suits this kernel");
        // SAFETY: each task's columns go to one thread, once, and the kernel touches no others.
        unsafe {
            let out = ViewMut::new(out.slice(first..out.len()));
            let part = Product::new(args.left, right, out);
            let args = Product { out_stride, accumulate: args.accumulate, ..part };
            // The kernel does the only arithmetic on floats. Rounding to 16 bits ignores the mode.
            let _flushing = FlushToZero::begin();
            (kernel.few_rows)(&FewRows { args, slab_depth }, columns);
        }
    };
    let run_task = |task: usize, scratch: &mut [f32]| {
        let own = task * width..columns.min((task + 1) * width);
        if let Some(stored) = right.as_stored() {
            return multiply(stored, 0, own);
        }
        for own in spans(own, MAX_LANES) {
            let first = own.start.min(columns - MAX_LANES);
            let converted = right.part(&(0..depth), &run(first, MAX_LANES)).converted(scratch);
            multiply(converted, first, own.start - first..own.end - first);
        }
    };
    let scratch_len = right.as_stored().map_or(converted_len(right), |_| 0);
    workspace::share_out(threads, columns.div_ceil(width), scratch_len, run_task)
}

/// Computes some columns of the output.
///
/// # Safety
/// The machine must run the instruction set, and no other thread may touch these columns.
pub(super) unsafe fn multiply<V: Widening>(product: &FewRows<'_>, columns: Range<usize>) {
    // SAFETY: the type is the matrix's, and the caller vouches for the rest.
    unsafe {
        match product.args.right.data.dtype() {
            DType::F16 => multiply_typed::<V, f16>(product, columns),
            DType::BF16 => multiply_typed::<V, bf16>(product, columns),
            _ => multiply_typed::<V, f32>(product, columns),
        }
    }
}

/// As [`multiply`], for a right operand of `T`.
///
/// # Safety
/// As for [`multiply`].
pub(super) unsafe fn multiply_typed<V: Widening, T: Element>(
    product: &FewRows<'_>,
    columns: Range<usize>,
) {
    for columns in spans(columns, V::LANES) {
        for rows in spans(0..product.args.left.rows, MAX_HEIGHT) {
            // SAFETY: the constant covers the rows, and the caller vouches for the rest.
            unsafe {
                match rows.len() {
                    1 => sum::<V, T, 1>(product, &rows, &columns),
                    2 => sum::<V, T, 2>(product, &rows, &columns),
                    3 | 4 => sum::<V, T, 4>(product, &rows, &columns),
                    _ => sum::<V, T, MAX_HEIGHT>(product, &rows, &columns),
                }
            }
        }
    }
}

/// Computes at most `HEIGHT` rows and one vector of columns. A block that would end outside the
/// matrix is moved back inside it, and the part that it then repeats is left out.
#[expect(clippy::needless_range_loop, reason = "the loop unrolls into named registers")]
unsafe fn sum<V: Widening, T: Element, const HEIGHT: usize>(
    FewRows { args, slab_depth }: &FewRows<'_>,
    rows: &Range<usize>,
    columns: &Range<usize>,
) {
    let (Matrix { rows: depth, stride, .. }, width) = (args.right, V::block_width::<T>());
    let left: [*const f32; HEIGHT] = std::array::from_fn(|row| {
        let row = (rows.start + row).min(rows.end - 1);
        ptr::with_exposed_provenance::<f32>(args.left.data.address())
            .wrapping_add(row * args.left.stride)
    });
    let first = columns.start.min(args.right.columns - V::LANES);
    let right =
        ptr::with_exposed_provenance::<T>(args.right.data.address()).wrapping_add(first * stride);
    let out = |row: usize| {
        let start = (rows.start + row) * args.out_stride() + columns.start;
        args.out.view().slice(run(start, columns.len()))
    };
    let lanes = run(columns.start - first, columns.len());
    // Adding to minus zero changes no bit.
    let mut totals = [[-0.0f32; MAX_LANES]; HEIGHT];

    // SAFETY: the product's check covers every row and column, `suits` that a block fits, and the
    // caller vouches for the output and the instruction set.
    unsafe {
        for row in 0..if args.accumulate { rows.len() } else { 0 } {
            copy(out(row), (&mut totals[row][lanes.clone()]).into());
        }
        let so_far = &mut totals;
        V::enter(
            #[inline(always)]
            move || {
                for slab in spans(0..depth, *slab_depth) {
                    let mut sums = [V::splat(0.0); HEIGHT];
                    for at in slab.clone().step_by(width) {
                        // Memory is fastest when read in order, as the next columns are here.
                        let upcoming = right.wrapping_add((stride + at) * V::LANES).addr();
                        for line in 0..(V::LANES * width * size_of::<T>()).div_ceil(CACHE_LINE) {
                            prefetch(upcoming + line * CACHE_LINE);
                        }
                        if at + width <= slab.end {
                            V::for_each_column(
                                right.add(at),
                                stride,
                                #[inline(always)]
                                |step, column| add(&mut sums, &left, at + step, column),
                            );
                            continue;
                        }
                        let mut block = MaybeUninit::<[V; MAX_BLOCK_WIDTH]>::uninit();
                        let (block, start) =
                            (block.as_mut_ptr().cast::<V>(), at.min(depth - width));
                        transpose(right.add(start), stride, block);
                        for step in at..slab.end {
                            add(&mut sums, &left, step, *block.add(step - start));
                        }
                    }
                    for row in 0..HEIGHT {
                        let total = so_far[row].as_mut_ptr();
                        V::load(total).add(sums[row]).store(total);
                    }
                }
            },
        );
        for row in 0..rows.len() {
            copy(totals[row][lanes.clone()].into(), ViewMut::new(out(row)));
        }
    }
}

/// Adds one step's terms to the sums of each row.
#[inline(always)]
unsafe fn add<V: Widening, const HEIGHT: usize>(
    sums: &mut [V; HEIGHT],
    left: &[*const f32; HEIGHT],
    step: usize,
    column: V,
) {
    for row in 0..HEIGHT {
        // SAFETY: the caller vouches for the step and the instruction set.
        sums[row] = unsafe { V::splat(*left[row].add(step)).multiply_add(column, sums[row]) };
    }
}

/// Writes a block's columns to `out`.
unsafe fn transpose<V: Widening, T: Element>(from: *const T, stride: usize, out: *mut V) {
    // SAFETY: the caller vouches for the block, the output and the instruction set.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                V::for_each_column(
                    from,
                    stride,
                    #[inline(always)]
                    |step, column| out.add(step).write(column),
                );
            },
        );
    }
}
