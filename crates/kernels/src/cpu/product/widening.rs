//! Loads floats of any type as vectors of float32, along the stored rows or across them.

use half::{bf16, f16};

use super::vector::{Portable, Vector};
use crate::cpu::block;
use crate::cpu::convert::slice;
use crate::cpu::prefetch::CACHE_LINE;
use crate::{DType, Element, Matrix};

/// The most columns in a block, for any type and instruction set.
pub(super) const MAX_BLOCK_WIDTH: usize = 32;

/// # Safety
/// Every method needs a machine that runs the instruction set, and a float type `T`.
pub(in crate::cpu) trait Widening: Vector {
    /// Reads `LANES` elements.
    unsafe fn load_widened<T: Element>(from: *const T) -> Self;

    /// The columns of a block, which has `LANES` rows.
    #[inline(always)]
    fn block_width<T: Element>() -> usize {
        size_of::<Self>() / size_of::<T>()
    }

    /// Reads a block whose rows are `stride` apart, and passes on its columns in order.
    unsafe fn for_each_column<T: Element>(
        from: *const T,
        stride: usize,
        take: impl FnMut(usize, Self),
    );
}

/// As [`block::read`], a whole vector at a time.
///
/// # Safety
/// The machine must run the instruction set.
pub(super) unsafe fn read<V: Widening>(matrix: Matrix<'_>, out: &mut [f32], out_stride: usize) {
    // SAFETY: the caller vouches for the instruction set.
    unsafe {
        match matrix.data.dtype() {
            DType::F16 => read_typed::<V, f16>(matrix, out, out_stride),
            DType::BF16 => read_typed::<V, bf16>(matrix, out, out_stride),
            // Only a vector as long as a cache line reads and writes each line once.
            _ if matrix.transposed && size_of::<V>() == CACHE_LINE => {
                read_typed::<V, f32>(matrix, out, out_stride);
            }
            _ => block::read(matrix, out, out_stride),
        }
    }
}

unsafe fn read_typed<V: Widening, T: Element>(
    matrix: Matrix<'_>,
    out: &mut [f32],
    out_stride: usize,
) {
    let Matrix { data, rows, columns, stride, transposed } = matrix;
    if columns < V::LANES || rows < if transposed { V::block_width::<T>() } else { 1 } {
        return block::read(matrix, out, out_stride);
    }
    let [stored_rows, stored_columns] = if transposed { [columns, rows] } else { [rows, columns] };
    let source = slice::<T>(data)[..(stored_rows - 1) * stride + stored_columns].as_ptr();
    let out = out[..(rows - 1) * out_stride + columns].as_mut_ptr();
    // The last piece overlaps the one before it, so that it is whole too.
    let starts = |len: usize, unit: usize| (0..len).step_by(unit).map(move |at| at.min(len - unit));
    // SAFETY: the slices above hold the whole shape, and the caller vouches for the set.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                if !transposed {
                    for row in 0..rows {
                        let (source, out) = (source.add(row * stride), out.add(row * out_stride));
                        for column in (0..(columns - 1) / V::LANES).map(|at| at * V::LANES) {
                            V::load_widened(source.add(column)).store(out.add(column));
                        }
                        let last = columns - V::LANES;
                        V::load_widened(source.add(last)).store(out.add(last));
                    }
                    return;
                }
                for column in starts(columns, V::LANES) {
                    for row in starts(rows, V::block_width::<T>()) {
                        let out = out.add(row * out_stride + column);
                        V::for_each_column(
                            source.add(column * stride + row),
                            stride,
                            #[inline(always)]
                            |at, vector| vector.store(out.add(at * out_stride)),
                        );
                    }
                }
            },
        );
    }
}

/// Unlike `half`'s conversion, this has no call in it, so it vectorises.
#[inline(always)]
fn widen_f16(bits: u16) -> f32 {
    const SMALLEST: f32 = 1.0 / (1 << 24) as f32;
    let (sign, magnitude) = (u32::from(bits & 0x8000) << 16, u32::from(bits & 0x7fff));
    let wide = match magnitude {
        0..0x400 => (magnitude as f32 * SMALLEST).to_bits(),
        0x400..0x7c00 => (magnitude << 13) + ((127 - 15) << 23),
        _ => magnitude << 13 | f32::INFINITY.to_bits(),
    };
    f32::from_bits(sign | wide)
}

/// For vectors of four lanes, whose shuffles the compiler finds by itself.
macro_rules! by_arrays {
    ($vector:ty) => {
        impl Widening for $vector {
            #[inline(always)]
            unsafe fn load_widened<T: Element>(from: *const T) -> Self {
                // SAFETY: the caller vouches for four elements.
                unsafe { Self::load(four(from).as_ptr()) }
            }

            #[inline(always)]
            fn block_width<T: Element>() -> usize {
                4
            }

            #[inline(always)]
            unsafe fn for_each_column<T: Element>(
                from: *const T,
                stride: usize,
                mut take: impl FnMut(usize, Self),
            ) {
                // SAFETY: the caller vouches for the block.
                unsafe {
                    let rows = [0, 1, 2, 3].map(|row| four(from.add(row * stride)));
                    for column in 0..4 {
                        take(column, Self::load(rows.map(|row| row[column]).as_ptr()));
                    }
                }
            }
        }
    };
}
by_arrays!(Portable);
#[cfg(target_arch = "aarch64")]
by_arrays!(super::vector::arm::Neon);

#[inline(always)]
unsafe fn four<T: Element>(from: *const T) -> [f32; 4] {
    // SAFETY: the caller vouches for four elements.
    unsafe {
        match T::DTYPE {
            DType::F16 => from.cast::<[u16; 4]>().read().map(widen_f16),
            DType::BF16 => {
                from.cast::<[u16; 4]>().read().map(|bits| f32::from_bits(u32::from(bits) << 16))
            }
            _ => from.cast::<[f32; 4]>().read(),
        }
    }
}
