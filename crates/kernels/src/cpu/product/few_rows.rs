//! A few rows times a transposed matrix, as in generation. The time goes into reading the matrix,
//! so it is read once and transposed in registers. The sums have the same bits as a tile's.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use half::{bf16, f16};

use super::denormals::FlushToZero;
use super::widening::{MAX_BLOCK_WIDTH, Widening};
use crate::cpu::parallel::{self, TASKS_PER_THREAD, run, spans};
use crate::cpu::pool;
use crate::cpu::prefetch::{CACHE_LINE, prefetch};
use crate::{DType, Element, Matrix, Product};

/// With more rows, packing is faster.
const MAX_ROWS: usize = 16;
/// The most rows whose sums stay in registers.
const MAX_HEIGHT: usize = 8;
/// The most floats in a vector, on any instruction set.
const MAX_LANES: usize = 16;
/// The fewest multiplications that are worth handing to another thread.
const GRAIN: usize = 16 * 1024;
/// How far along each stored row the matrix is prefetched.
const BYTES_AHEAD: usize = 8 * CACHE_LINE;

/// A product that [`suits`] this kernel, and whose output its threads share.
pub(super) struct FewRows<'a> {
    args: Product<'a>,
    slab_depth: usize,
}

pub(super) fn suits(Product { left, right, packed_right, batches, .. }: &Product<'_>) -> bool {
    let is_plain = left.data.dtype() == DType::F32 && !left.transposed;
    let holds_a_block =
        right.columns >= MAX_LANES && right.rows * right.data.dtype().bytes() >= CACHE_LINE;
    is_plain
        && left.rows <= MAX_ROWS
        && right.transposed
        && holds_a_block
        && packed_right.is_none()
        && *batches == 1
}

/// `multiply` is [`multiply`], for an instruction set that the machine runs.
pub(super) fn product(
    args: Product<'_>,
    slab_depth: usize,
    multiply: unsafe fn(&FewRows<'_>, Range<usize>),
) {
    assert!(suits(&args));
    let Matrix { rows: depth, columns, .. } = args.right;
    let threads = pool::threads().min(args.left.rows * depth * columns / GRAIN).max(1);
    let width = columns.div_ceil(threads * TASKS_PER_THREAD).next_multiple_of(2 * MAX_LANES);
    let product = FewRows { args, slab_depth };
    parallel::with_work_stealing(threads, columns.div_ceil(width), |tasks| {
        // SAFETY: `multiply` does the only arithmetic on floats.
        let _flushing = unsafe { FlushToZero::begin() };
        for task in tasks {
            // SAFETY: each task's columns go to one thread, once.
            unsafe { multiply(&product, task * width..columns.min((task + 1) * width)) };
        }
    });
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

unsafe fn multiply_typed<V: Widening, T: Element>(product: &FewRows<'_>, columns: Range<usize>) {
    let all_rows = product.args.left.rows;
    // One sum alone would wait for its own additions, so a single row takes two vectors at a time.
    for columns in spans(columns, if all_rows == 1 { 2 * V::LANES } else { V::LANES }) {
        for rows in spans(0..all_rows, MAX_HEIGHT) {
            // SAFETY: the constants cover the rows and columns, and the caller vouches for the rest.
            unsafe {
                match rows.len() {
                    1 if columns.len() > V::LANES => sum::<V, T, 1, 2>(product, &rows, &columns),
                    1 | 2 => sum::<V, T, 2, 1>(product, &rows, &columns),
                    3 | 4 => sum::<V, T, 4, 1>(product, &rows, &columns),
                    _ => sum::<V, T, MAX_HEIGHT, 1>(product, &rows, &columns),
                }
            }
        }
    }
}

/// Computes at most `HEIGHT` rows and `VECTORS` vectors of columns. A block that would end outside
/// the matrix is moved back inside it, and the part that it then repeats is left out.
#[expect(clippy::needless_range_loop, reason = "the loops unroll into named registers")]
unsafe fn sum<V: Widening, T: Element, const HEIGHT: usize, const VECTORS: usize>(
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
    let firsts: [usize; VECTORS] = std::array::from_fn(|vector| {
        (columns.start + vector * V::LANES).min(args.right.columns - V::LANES)
    });
    let right = ptr::with_exposed_provenance::<T>(args.right.data.address());
    let right = firsts.map(|first| right.wrapping_add(first * stride));
    let out = ptr::with_exposed_provenance_mut::<f32>(args.out.view().address());
    // Each part of the output: its row and vector here, its lanes, and its place.
    let parts = || {
        rows.clone().enumerate().flat_map(|(row, out_row)| {
            spans(columns.clone(), V::LANES).enumerate().map(move |(vector, own)| {
                let place = out.wrapping_add(out_row * args.out_stride() + own.start);
                (row, vector, run(own.start - firsts[vector], own.len()), place)
            })
        })
    };
    let ahead = (BYTES_AHEAD / size_of::<T>()).min(depth);
    // Adding to minus zero changes no bit.
    let mut totals = [[[-0.0f32; MAX_LANES]; VECTORS]; HEIGHT];

    // SAFETY: the product's check covers every row and column, `suits` that a block fits, and the
    // caller vouches for the output and the instruction set.
    unsafe {
        if args.accumulate {
            for (row, vector, lanes, place) in parts() {
                place.copy_to(totals[row][vector][lanes.clone()].as_mut_ptr(), lanes.len());
            }
        }
        let totals_so_far = &mut totals;
        V::enter(
            #[inline(always)]
            move || {
                for slab in spans(0..depth, *slab_depth) {
                    let mut sums = [[V::splat(0.0); HEIGHT]; VECTORS];
                    let mut at = slab.start;
                    while at + width <= slab.end {
                        // Past the end of these stored rows come the next call's.
                        let upcoming = match at + ahead < depth {
                            true => at + ahead,
                            false => at + ahead - depth + VECTORS * V::LANES * stride,
                        };
                        macro_rules! add_block {
                            ($vector:expr) => {
                                for lane in 0..V::LANES {
                                    let place = upcoming + lane * stride;
                                    prefetch(right[$vector].wrapping_add(place).addr());
                                }
                                V::for_each_column(
                                    right[$vector].add(at),
                                    stride,
                                    #[inline(always)]
                                    |step, column| {
                                        add(&mut sums[$vector], &left, at + step, column)
                                    },
                                );
                            };
                        }
                        add_block!(0);
                        if VECTORS > 1 {
                            add_block!(VECTORS - 1);
                        }
                        at += width;
                    }
                    if at < slab.end {
                        let start = at.min(depth - width);
                        for vector in 0..VECTORS {
                            let mut block = MaybeUninit::<[V; MAX_BLOCK_WIDTH]>::uninit();
                            let block = block.as_mut_ptr().cast::<V>();
                            transpose(right[vector].add(start), stride, block);
                            for step in at..slab.end {
                                add(&mut sums[vector], &left, step, *block.add(step - start));
                            }
                        }
                    }
                    for row in 0..HEIGHT {
                        for vector in 0..VECTORS {
                            let total = totals_so_far[row][vector].as_mut_ptr();
                            V::load(total).add(sums[vector][row]).store(total);
                        }
                    }
                }
            },
        );
        for (row, vector, lanes, place) in parts() {
            place.copy_from(totals[row][vector][lanes.clone()].as_ptr(), lanes.len());
        }
    }
}

/// Adds one step's terms to the sums of each row.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the loop unrolls into named registers")]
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
