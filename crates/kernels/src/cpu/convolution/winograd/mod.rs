//! Winograd's F(4 × 4, 3 × 3): 36 multiplications for a tile of 16 pixels, in place of 144.
//!
//! Tiles and weights are transformed to 6 × 6 points. At each point the sum over channels, or over
//! tiles for the weight's gradient, is one [`Gathered`](super::tile::Gathered) product.

mod images;
mod transforms;
mod weight_gradient;

use std::ops::Range;

pub(super) use self::images::ImagePass;
use self::transforms::{Input, Strides, apply};
pub(super) use self::weight_gradient::WeightPass;
use super::blocks::{Block, Blocks};
use super::simd::lanes;
use super::tasks::pitch;
use super::tile::Table;
use super::window::{Axis, Images, Window};
use crate::ConvGeometry;
use crate::cpu::parallel::spans;

/// The side of a tile of the result.
const TILE: usize = 4;
/// The side of the tile that it reads, and of a transformed tile.
const SIDE: usize = 6;
const POINTS: usize = SIDE * SIDE;
const TAPS: usize = 9;

/// The batch has no say in this, so that an example's result is the same in any batch.
pub(super) fn suits(geometry: &ConvGeometry) -> bool {
    /// With fewer channels the transforms cost more than they save.
    const FEWEST_CHANNELS: usize = 16;
    let ConvGeometry { kernel, stride, dilation, groups, input_size, output_size, .. } = *geometry;
    (kernel, stride, dilation, groups) == ([3; 2], [1; 2], [1; 2], 1)
        && geometry.input_channels.min(geometry.output_channels) >= FEWEST_CHANNELS
        && [input_size, output_size].as_flattened().iter().all(|&side| side >= TILE)
}

/// The window of one vector of channels, for a block of tiles that each read `side` pixels.
fn window(blocks: &Blocks, side: usize, padding: [isize; 2]) -> Window {
    let axes = padding.map(|padding| Axis::tiles(TILE, side, padding));
    Window::new(&axes, [blocks.size[1], blocks.size[2]], true)
}

fn in_window(window: &Window) -> Strides {
    Strides { tiles: window.cell_strides(), within: window.strides() }
}

/// For points that are `pitch` apart, and `columns` tiles in a row that are `stride` apart.
fn at_points(pitch: usize, columns: usize, stride: usize) -> Strides {
    Strides { tiles: [columns * stride, stride], within: [SIDE * pitch, pitch] }
}

/// For a column of interleaved 3 × 3 kernels.
fn in_kernels() -> Strides {
    Strides { tiles: [TAPS * lanes(), 0], within: [3 * lanes(), lanes()] }
}

fn first_tile(block: &Block) -> [usize; 2] {
    [block.rows.start, block.columns.start]
}

/// The tiles of a block that each point needs. A tile that the result's edge cuts short needs no
/// point at infinity along that axis, which saves a sixth of the products in a 7 × 7 image.
struct TileTables([Table; 4]);

impl TileTables {
    /// A tile's offsets are its number times `strides`.
    fn new(block: &Block, [height, width]: [usize; 2], strides: [usize; 2]) -> Self {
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

    fn at(&self, point: usize) -> &Table {
        &self.0[2 * usize::from(point / SIDE == SIDE - 1) + usize::from(point % SIDE == SIDE - 1)]
    }

    /// The sum over all points.
    fn len(&self) -> usize {
        (0..POINTS).map(|point| self.at(point).len()).sum()
    }
}

/// The transformed tiles of a block, as `[points, vectors of channels, tiles, lanes]`.
struct Inputs {
    window: Window,
    vector_pitch: usize,
    point_pitch: usize,
}

impl Inputs {
    fn new(blocks: &Blocks, channels: usize, padding: [isize; 2]) -> Self {
        let vector_pitch = pitch(blocks.cells() * lanes());
        let point_pitch = pitch(channels.div_ceil(lanes()) * vector_pitch);
        Self { window: window(blocks, SIDE, padding), vector_pitch, point_pitch }
    }

    /// Pairs each channel's offset with its number times `stride`.
    fn channels(&self, count: usize, stride: usize) -> Table {
        let lanes = lanes();
        (0..count).map(|at| [at / lanes * self.vector_pitch + at % lanes, at * stride]).collect()
    }

    fn transform(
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
fn at_point(operand: &[f32], pitch: usize, point: usize) -> &[f32] {
    if point < POINTS { &operand[point * pitch..][..pitch] } else { &[] }
}
