//! Copies between a tensor's planes, of any float type, and float32 scratch space.
//!
//! Scratch space holds either planes too, or interleaved channels: each pixel's channels side by
//! side, padded to whole vectors.

#![allow(clippy::needless_range_loop, reason = "the loops unroll into named registers")]

use half::{bf16, f16};

use super::simd::{MAX_LANES, Simd, lanes, with_vector};
use crate::cpu::convert::{copy, slice};
use crate::cpu::prefetch::{Prefetcher, prefetch};
use crate::{DType, Element, Matrix, View, ViewMut};

/// Evaluates an expression in which the type `$float` is that of `$dtype`.
macro_rules! with_float {
    ($dtype:expr, $float:ident => $body:expr) => {
        match $dtype {
            DType::F16 => {
                type $float = f16;
                $body
            }
            DType::BF16 => {
                type $float = bf16;
                $body
            }
            _ => {
                type $float = f32;
                $body
            }
        }
    };
}

/// The same rectangle in each of some planes of a tensor. No size is zero.
#[derive(Clone, Copy)]
pub(super) struct Region {
    pub start: usize,
    pub channels: usize,
    pub rows: usize,
    pub columns: usize,
    pub channel_stride: usize,
    pub row_stride: usize,
}

impl Region {
    /// One run of elements in each channel.
    pub fn runs(start: usize, channels: usize, channel_stride: usize, columns: usize) -> Self {
        Self { start, channels, rows: 1, columns, channel_stride, row_stride: columns }
    }

    /// The elements from the region's first to its last.
    fn within(self, tensor: View<'_>) -> View<'_> {
        let len = self.extent([self.channel_stride, self.row_stride, 1]);
        tensor.slice(self.start..self.start + len)
    }

    /// The length of a copy with these strides for the channels, the rows and the columns.
    fn extent(self, [channel, row, column]: [usize; 3]) -> usize {
        (self.channels - 1) * channel + (self.rows - 1) * row + (self.columns - 1) * column + 1
    }

    fn interleaved_extent(self, [row, column]: [usize; 2]) -> usize {
        Self { channels: self.channels.next_multiple_of(lanes()), ..self }.extent([1, row, column])
    }

    /// Makes one row of rows that follow each other, both here and in a copy with these strides.
    fn joined(self, [row, column]: [usize; 2]) -> Self {
        let is_dense = self.row_stride == self.columns && row == self.columns * column;
        if is_dense { Self { rows: 1, columns: self.rows * self.columns, ..self } } else { self }
    }

    /// Prefetches the region, unless it has wide gaps both between rows and between channels.
    pub fn prefetcher(self, tensor: View<'_>) -> Option<Prefetcher> {
        let (data, plane) = (self.within(tensor), self.extent([0, self.row_stride, 1]));
        let (rows, columns, stride) = if self.row_stride > self.channel_stride {
            (self.rows, self.extent([self.channel_stride, 0, 1]), self.row_stride)
        } else if plane <= 4 * self.rows * self.columns {
            (self.channels, plane, self.channel_stride)
        } else {
            return None;
        };
        Some(Prefetcher::over(Matrix { data, rows, columns, stride, transposed: false }))
    }
}

/// Copies a region to planes, whose channels and rows have these strides.
pub(super) fn read_planes(tensor: View<'_>, region: Region, out: &mut [f32], strides: [usize; 2]) {
    let out = out[..region.extent([strides[0], strides[1], 1])].as_mut_ptr();
    let (source, region) = (region.within(tensor), region.joined([strides[1], 1]));
    with_float!(tensor.dtype(), T => {
        let source = slice::<T>(source).as_ptr();
        with_vector!(V => {
            // SAFETY: both slices hold the region, and the instruction set is the chosen one.
            unsafe { copy_rows::<V, T>(source, region, out, strides) }
        })
    });
}

unsafe fn copy_rows<V: Simd, T: Element>(
    source: *const T,
    region: Region,
    out: *mut f32,
    [channel_stride, row_stride]: [usize; 2],
) {
    let last = (region.columns - 1) / V::LANES * V::LANES;
    let count = region.columns - last;
    // SAFETY: the caller vouches for the region on both sides, and for the instruction set.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                for channel in 0..region.channels {
                    for row in 0..region.rows {
                        let from =
                            source.add(channel * region.channel_stride + row * region.row_stride);
                        let to = out.add(channel * channel_stride + row * row_stride);
                        for column in (0..last).step_by(V::LANES) {
                            V::load_widened(from.add(column)).store(to.add(column));
                            // Keeps the compiler from turning the loop into a call of `memcpy`.
                            std::hint::black_box(());
                        }
                        V::load_first(from.add(last), count).store_first(to.add(last), count);
                    }
                }
            },
        );
    }
}

/// Copies a region to interleaved channels, whose rows and columns have these strides.
pub(super) fn read_interleaved(
    tensor: View<'_>,
    region: Region,
    out: &mut [f32],
    strides: [usize; 2],
) {
    if region.channel_stride == 1 && region.columns == 1 {
        // The channels are side by side already, as the weights of a 1 × 1 kernel are.
        let rows = Region { channels: 1, columns: region.channels, ..region };
        return read_planes(tensor, rows, out, [0, strides[0]]);
    }
    let out = out[..region.interleaved_extent(strides)].as_mut_ptr();
    let (source, region) = (region.within(tensor), region.joined(strides));
    with_float!(tensor.dtype(), T => {
        let source = slice::<T>(source).as_ptr();
        with_vector!(V => {
            // SAFETY: both slices hold the region, and the instruction set is the chosen one.
            unsafe { interleave::<V, T>(source, region, out, strides) }
        })
    });
}

/// Calls `$body` for each square of at most a vector of channels by a vector of columns.
macro_rules! for_each_square {
    (
        $region:ident,
        |$channel:ident, $channels:ident, $row:ident, $column:ident, $columns:ident| $body:block
    ) => {
        V::enter(
            #[inline(always)]
            move || {
                for $channel in (0..$region.channels).step_by(V::LANES) {
                    let $channels = V::LANES.min($region.channels - $channel);
                    for $row in 0..$region.rows {
                        for $column in (0..$region.columns).step_by(V::LANES) {
                            let $columns = V::LANES.min($region.columns - $column);
                            $body
                        }
                    }
                }
            },
        )
    };
}

/// Call it on rows 0, 1, 2 and so on. It returns their addresses, up to the last of `count`.
#[inline(always)]
fn rows<T>(mut address: *const T, stride: usize, count: usize) -> impl FnMut(usize) -> *const T {
    // Otherwise the compiler keeps every row's offset on the stack.
    let stride = std::hint::black_box(stride);
    #[inline(always)]
    move |row| {
        let next = address.wrapping_add(if row + 1 < count { stride } else { 0 });
        std::mem::replace(&mut address, next)
    }
}

unsafe fn interleave<V: Simd, T: Element>(
    source: *const T,
    region: Region,
    out: *mut f32,
    [row_stride, column_stride]: [usize; 2],
) {
    // SAFETY: the caller vouches for the region on both sides, and for the instruction set.
    unsafe {
        for_each_square!(region, |channel, channels, row, column, columns| {
            let stride = region.channel_stride;
            let from = source.add(channel * stride + row * region.row_stride + column);
            let mut from = rows(from, stride, channels);
            let mut square = [V::splat(0.0); MAX_LANES];
            for at in 0..V::LANES {
                let from = from(at);
                // The next vector of channels has too many streams for the hardware to follow.
                prefetch(from.wrapping_add(V::LANES * stride).addr());
                square[at] = V::load_first(from, columns);
            }
            let to = out.add(row * row_stride + column * column_stride + channel);
            let mut to = rows(to, column_stride, usize::MAX);
            V::for_each_column(
                square.as_ptr().cast::<f32>(),
                V::LANES,
                #[inline(always)]
                |at, pixel| {
                    let to = to(at).cast_mut();
                    if at < columns {
                        pixel.store(to);
                    }
                },
            );
        });
    }
}

/// A kernel's output. Tasks write interleaved regions of it, which no slice can describe.
pub(super) struct Output<'a> {
    tensor: ViewMut<'a>,
    bias: Vec<f32>,
    accumulate: bool,
}

impl<'a> Output<'a> {
    pub fn new(tensor: ViewMut<'a>, bias: Option<View<'_>>, accumulate: bool) -> Self {
        let mut widened = vec![0.0f32; bias.map_or(0, |bias| bias.len())];
        bias.into_iter().for_each(|bias| copy(bias, widened.as_mut_slice().into()));
        Self { tensor, bias: widened, accumulate }
    }

    pub fn prefetcher(&self, region: Region) -> Option<Prefetcher> {
        region.prefetcher(self.tensor.view())
    }

    /// Writes a region from interleaved sums, whose rows and columns have these strides.
    /// `first_channel` finds the region's biases.
    ///
    /// # Safety
    /// No other thread may use the region meanwhile.
    pub unsafe fn write(
        &self,
        region: Region,
        first_channel: usize,
        sums: &[f32],
        strides: [usize; 2],
    ) {
        let sums = sums[..region.interleaved_extent(strides)].as_ptr();
        let (out, region) = (region.within(self.tensor.view()), region.joined(strides));
        let bias = if self.bias.is_empty() { &[] } else { &self.bias[first_channel..] };
        with_float!(out.dtype(), T => {
            let out = std::ptr::with_exposed_provenance_mut::<T>(out.address());
            with_vector!(V => {
                // SAFETY: both sides hold the region, which is this thread's alone, and the
                // instruction set is the chosen one.
                unsafe {
                    separate::<V, T>(sums, strides, bias, out, region, self.accumulate)
                }
            })
        });
    }
}

unsafe fn separate<V: Simd, T: Element>(
    sums: *const f32,
    [row_stride, column_stride]: [usize; 2],
    bias: &[f32],
    out: *mut T,
    region: Region,
    accumulate: bool,
) {
    // SAFETY: the caller vouches for the region on both sides, and for the instruction set.
    unsafe {
        for_each_square!(region, |channel, channels, row, column, columns| {
            let from = sums.add(row * row_stride + column * column_stride + channel);
            let mut from = rows(from, column_stride, columns);
            let mut square = [V::splat(0.0); MAX_LANES];
            for at in 0..V::LANES {
                square[at] = V::load(from(at));
            }
            let stride = region.channel_stride;
            let to = out.add(channel * stride + row * region.row_stride + column);
            let mut to = rows(to, stride, usize::MAX);
            if !bias.is_empty() {
                let bias = V::load_first(bias[channel..][..channels].as_ptr(), channels);
                for at in 0..V::LANES {
                    square[at] = square[at].add(bias);
                }
            }
            V::for_each_column(
                square.as_ptr().cast::<f32>(),
                V::LANES,
                #[inline(always)]
                |at, mut run| {
                    let to = to(at).cast_mut();
                    if at < channels {
                        prefetch(to.wrapping_add(V::LANES * stride).addr());
                        if accumulate {
                            run = run.add(V::load_first(to, columns));
                        }
                        run.store_first(to, columns);
                    }
                },
            );
        });
    }
}
