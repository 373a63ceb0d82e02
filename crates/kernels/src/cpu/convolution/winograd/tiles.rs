//! Where a block's tiles are, before and after their transforms.

use std::ops::Range;

use super::transforms::{Input, Strides, apply};
use crate::cpu::convolution::blocks::{Block, Blocks};
use crate::cpu::convolution::gathered::Table;
use crate::cpu::convolution::simd::lanes;
use crate::cpu::convolution::tasks::pitch;
use crate::cpu::convolution::window::{Axis, Images, Window};
use crate::cpu::parallel::spans;

/// The side of a tile of the result.
pub(super) const TILE: usize = 4;
/// The side of the tile that it reads, and of a transformed tile.
pub(super) const SIDE: usize = 6;
pub(super) const POINTS: usize = SIDE * SIDE;
pub(super) const TAPS: usize = 9;

/// The window of one vector of channels, for a block of tiles that each read `side` pixels.
pub(super) fn window(blocks: &Blocks, side: usize, padding: [isize; 2]) -> Window {
    let axes = padding.map(|padding| Axis::tiles(TILE, side, padding));
    Window::new(&axes, [blocks.size[1], blocks.size[2]], true)
}

pub(super) fn in_window(window: &Window) -> Strides {
    Strides { tiles: window.cell_strides(), within: window.strides() }
}

/// For points that are `pitch` apart, and `columns` tiles in a row that are `stride` apart.
pub(super) fn at_points(pitch: usize, columns: usize, stride: usize) -> Strides {
    Strides { tiles: [columns * stride, stride], within: [SIDE * pitch, pitch] }
}

/// For a column of interleaved 3 × 3 kernels.
pub(super) fn in_kernels() -> Strides {
    Strides { tiles: [TAPS * lanes(), 0], within: [3 * lanes(), lanes()] }
}

pub(super) fn first_tile(block: &Block) -> [usize; 2] {
    [block.rows.start, block.columns.start]
}

/// The tiles of a block that each point needs. A tile that the result's edge cuts short needs no
/// point at infinity along that axis, which saves a sixth of the products in a 7 × 7 image.
pub(super) struct TileTables([Table; 4]);

impl TileTables {
    /// A tile's offsets are its number times `strides`.
    pub fn new(block: &Block, [height, width]: [usize; 2], strides: [usize; 2]) -> Self {
        let (rows, columns) = (block.rows.len(), block.columns.len());
        let whole = |tiles: &Range<usize>, len: usize| tiles.end.min(len / TILE) - tiles.start;
        Self([0, 1, 2, 3].map(|kind| {
            let down = if kind / 2 == 1 { whole(&block.rows, height) } else { rows };
            let across = if kind % 2 == 1 { whole(&block.columns, width) } else { columns };
            let mut table = Table::default();
            for image in 0..block.images.len() {
                for first in (0..down).map(|row| (image * rows + row) * columns) {
                    table.extend(
                        (first..first + across).map(|tile| strides.map(|stride| tile * stride)),
                    );
                }
            }
            table
        }))
    }

    pub fn at(&self, point: usize) -> &Table {
        &self.0[2 * usize::from(point / SIDE == SIDE - 1) + usize::from(point % SIDE == SIDE - 1)]
    }

    /// The sum over all points.
    pub fn len(&self) -> usize {
        (0..POINTS).map(|point| self.at(point).len()).sum()
    }
}

/// The transformed tiles of a block, as `[points, vectors of channels, tiles, lanes]`.
pub(super) struct Inputs {
    pub window: Window,
    vector_pitch: usize,
    pub point_pitch: usize,
}

impl Inputs {
    pub fn new(blocks: &Blocks, channels: usize, padding: [isize; 2]) -> Self {
        let vector_pitch = pitch(blocks.cells() * lanes());
        let point_pitch = pitch(channels.div_ceil(lanes()) * vector_pitch);
        Self { window: window(blocks, SIDE, padding), vector_pitch, point_pitch }
    }

    /// Pairs each channel's offset with its number times `stride`.
    pub fn channels(&self, count: usize, stride: usize) -> Table {
        let lanes = lanes();
        (0..count).map(|at| [at / lanes * self.vector_pitch + at % lanes, at * stride]).collect()
    }

    pub fn transform(
        &self,
        source: Images<'_>,
        (block, channels): (&Block, &Range<usize>),
        window: &mut [f32],
        out: &mut [f32],
    ) {
        let tiles = [block.rows.len(), block.columns.len()];
        let (from, to) = (in_window(&self.window), at_points(self.point_pitch, tiles[1], lanes()));
        self.window.clear(source, first_tile(block), &mut window[..self.window.len()]);
        for (vector, channels) in spans(channels.clone(), lanes()).enumerate() {
            for (at, image) in block.images.clone().enumerate() {
                self.window.read(source, (image, channels.clone()), first_tile(block), window, 0);
                let out = &mut out[vector * self.vector_pitch + at * block.area() * lanes()..];
                apply(Input, tiles, (window, from), (out, to));
            }
        }
    }
}

/// A point's part of some transformed operand, or nothing after the last point.
pub(super) fn at_point(operand: &[f32], pitch: usize, point: usize) -> &[f32] {
    if point < POINTS { &operand[point * pitch..][..pitch] } else { &[] }
}
