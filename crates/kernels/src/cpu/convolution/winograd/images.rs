//! The output, and the input's gradient, which is a convolution with the kernels flipped.
//!
//! A task is a block of tiles in some of the result's channels. Few weights are transformed once,
//! for all tasks. Many would be four times their own size, so each task transforms them again, a
//! panel at a time.

use std::iter::zip;
use std::ops::Range;

use super::tiles::{
    Inputs, POINTS, TAPS, TILE, TileTables, at_point, at_points, first_tile, in_kernels, in_window,
    window,
};
use super::transforms::{FlippedWeight, Sums, Weight, apply};
use crate::cpu::caches::cache_len;
use crate::cpu::convolution::blocks::{Block, Blocks, digits, even_part, piece};
use crate::cpu::convolution::gathered::{Gathered, Upcoming};
use crate::cpu::convolution::layout::{Output, Region, read_interleaved};
use crate::cpu::convolution::simd::{MAX_LANES, lanes, panel_width};
use crate::cpu::convolution::tasks::{
    self, LINE, Needs, is_balanced, pitch, split, useful_threads,
};
use crate::cpu::convolution::window::{Images, Window};
use crate::cpu::parallel::{for_each, spans};
use crate::cpu::product::denormals::FlushToZero;
use crate::{ConvGeometry, View};

/// The most channels in a slab. A panel of weights at one point then stays in the L1 cache.
const SLAB: usize = 64;
/// The most channels of the result in a task.
const CHANNELS: usize = 256;
/// The most pairs of channels whose transformed weights are shared.
const SHARED_KERNELS: usize = 128 * 128;
/// The tiles in a task that transforms its own weights, which then takes a few percent of its time.
const TILES: usize = 64;
/// A task is not made smaller than this many tiles just to occupy more threads.
const FEWEST_TILES: usize = 12;

pub(in crate::cpu::convolution) struct ImagePass {
    is_backward: bool,
    read: usize,
    out_shape: [usize; 4],
    slab: usize,
    blocks: Blocks,
    inputs: Inputs,
    results: Window,
    shares_weights: bool,
    task_channels: usize,
    threads: usize,
}

struct Task {
    block: Block,
    channels: Range<usize>,
}

impl ImagePass {
    pub fn new(geometry: &ConvGeometry, is_backward: bool) -> Self {
        let mut shapes = [geometry.input_shape(), geometry.output_shape()];
        shapes.rotate_left(usize::from(is_backward));
        let [[_, read, ..], out_shape @ [batch, written, height, width]] = shapes;
        let padding =
            geometry.padding.map(|len| if is_backward { 2 - len as isize } else { len as isize });
        let slab = even_part(read, SLAB, MAX_LANES);

        let threads = useful_threads(geometry);
        let padded = read.next_multiple_of(slab) * written.next_multiple_of(panel_width());
        let is_few = padded <= SHARED_KERNELS;
        let mut task_channels = even_part(written, CHANNELS, panel_width());
        let in_cache = cache_len() / (POINTS * (slab + task_channels));
        let tiles = if is_few { in_cache.clamp(2 * FEWEST_TILES, TILES) } else { TILES };
        let size = [height, width].map(|len| len.div_ceil(TILE));
        let mut blocks = Blocks::new(batch, size, tiles);
        while !is_balanced(blocks.count() * written.div_ceil(task_channels), threads) {
            if task_channels > panel_width() {
                task_channels = (task_channels / 2).next_multiple_of(panel_width());
            } else if blocks.cells() > FEWEST_TILES {
                blocks = Blocks::new(batch, size, blocks.cells().div_ceil(2));
            } else {
                break;
            }
        }
        Self {
            is_backward,
            read,
            out_shape,
            slab,
            blocks,
            inputs: Inputs::new(&blocks, slab, padding),
            results: window(&blocks, TILE, [0; 2]),
            shares_weights: is_few && blocks.count() > 1,
            task_channels,
            threads,
        }
    }

    /// From one point to the next, in a panel of weights and in a panel of sums.
    fn pitches(&self) -> [usize; 2] {
        [self.slab, self.blocks.cells()].map(|rows| pitch(rows * panel_width()))
    }

    /// The lengths of a window, the transformed tiles, a panel of weights and the sums.
    fn lens(&self) -> [usize; 4] {
        let [weights, sums] = self.pitches().map(|pitch| POINTS * pitch);
        [
            self.inputs.window.len().next_multiple_of(LINE),
            POINTS * self.inputs.point_pitch,
            if self.shares_weights { 0 } else { weights },
            self.task_channels / panel_width() * sums,
        ]
    }

    /// The slabs, and the panels in each.
    fn panels(&self) -> [usize; 2] {
        [self.read.div_ceil(self.slab), self.out_shape[1].div_ceil(panel_width())]
    }

    pub fn needs(&self) -> Needs {
        let panels = if self.shares_weights { self.panels().iter().product() } else { 0 };
        Needs {
            shared: panels * POINTS * self.pitches()[0],
            for_each_thread: self.lens().iter().sum(),
            threads: self.threads.min(self.counts().iter().product()),
        }
    }

    fn counts(&self) -> [usize; 2] {
        [self.blocks.count(), self.out_shape[1].div_ceil(self.task_channels)]
    }

    fn task(&self, number: usize) -> Task {
        let [block, channels] = digits(number, self.counts());
        let channels = piece(channels, self.task_channels, self.out_shape[1]);
        Task { block: self.blocks.get(block), channels }
    }

    /// The kernels that join some channels that are read to some that are written.
    fn kernels(&self, read: &Range<usize>, written: &Range<usize>) -> Region {
        let (channel_stride, row_stride) =
            if self.is_backward { (1, self.out_shape[1]) } else { (self.read, 1) };
        Region {
            start: (written.start * channel_stride + read.start * row_stride) * TAPS,
            channels: written.len(),
            rows: read.len(),
            columns: TAPS,
            channel_stride: channel_stride * TAPS,
            row_stride: row_stride * TAPS,
        }
    }

    /// Writes `[points, slab, panel width]`.
    fn transform_weights(
        &self,
        weight: View<'_>,
        [slab, panel]: [&Range<usize>; 2],
        out: &mut [f32],
    ) {
        #[repr(align(64))]
        struct Kernels([f32; MAX_LANES * TAPS * MAX_LANES]);
        let Kernels(kernels) = &mut Kernels([0.0; _]);
        let (from, to) = (in_kernels(), at_points(self.pitches()[0], 1, panel_width()));
        for read in spans(slab.clone(), MAX_LANES) {
            for written in spans(panel.clone(), lanes()) {
                read_interleaved(
                    weight,
                    self.kernels(&read, &written),
                    kernels,
                    [TAPS * lanes(), lanes()],
                );
                let out = &mut out
                    [(read.start - slab.start) * panel_width() + written.start - panel.start..];
                if self.is_backward {
                    apply(FlippedWeight, [read.len(), 1], (kernels, from), (out, to));
                } else {
                    apply(Weight, [read.len(), 1], (kernels, from), (out, to));
                }
            }
        }
    }

    pub fn run(&self, source: Images<'_>, weight: View<'_>, out: &Output<'_>, scratch: &mut [f32]) {
        let (shared, scratch) = scratch.split_at_mut(self.needs().shared);
        let (cost, panels) = (shared.len(), shared.chunks_mut(POINTS * self.pitches()[0]));
        for_each(cost, panels.enumerate(), |(number, out)| {
            let [slab, panel] = digits(number, self.panels());
            let panel = piece(panel, panel_width(), self.out_shape[1]);
            // SAFETY: the transforms go from memory to memory. Tasks run them in this mode too.
            let _flushing = unsafe { FlushToZero::begin() };
            self.transform_weights(weight, [&piece(slab, self.slab, self.read), &panel], out);
        });
        let (count, shared) = (self.counts().iter().product(), &*shared);
        tasks::run(count, self.needs(), scratch, &|number, scratch| {
            let following = (number + 1 < count).then(|| self.task(number + 1));
            // SAFETY: each task runs once.
            unsafe {
                self.compute(
                    &self.task(number),
                    following.as_ref(),
                    (source, weight, shared),
                    out,
                    scratch,
                )
            };
        });
    }

    /// The pixels of a block of tiles.
    fn pixels(&self, block: &Block) -> Block {
        let pixels =
            |tiles: &Range<usize>, len: usize| tiles.start * TILE..len.min(tiles.end * TILE);
        let (rows, columns) =
            (pixels(&block.rows, self.out_shape[2]), pixels(&block.columns, self.out_shape[3]));
        Block { images: block.images.clone(), rows, columns }
    }

    /// # Safety
    /// No other thread may run the same task.
    unsafe fn compute(
        &self,
        task: &Task,
        following: Option<&Task>,
        (source, weight, shared): (Images<'_>, View<'_>, &[f32]),
        out: &Output<'_>,
        scratch: &mut [f32],
    ) {
        let [window, inputs, own_weights, sums] = split(scratch, self.lens());
        let (Task { block, channels }, width) = (task, panel_width());
        let ([weight_pitch, sum_pitch], input_pitch) = (self.pitches(), self.inputs.point_pitch);
        let tiles =
            TileTables::new(block, [self.out_shape[2], self.out_shape[3]], [lanes(), width]);
        let pixels = self.pixels(block);

        for slab in spans(0..self.read, self.slab) {
            self.inputs.transform(source, (block, &slab), window, inputs);
            let steps = self.inputs.channels(slab.len(), width);
            let is_last = slab.end == self.read;
            let next =
                if is_last { following.map(|task| (task, 0)) } else { Some((task, slab.end)) };
            let next = next.map(|(task, start)| (task, start..self.read.min(start + self.slab)));

            for (panel, sums) in
                zip(spans(channels.clone(), width), sums.chunks_mut(POINTS * sum_pitch))
            {
                let weights = if self.shares_weights {
                    let number = slab.start / self.slab * self.panels()[1] + panel.start / width;
                    &shared[number * POINTS * weight_pitch..]
                } else {
                    self.transform_weights(weight, [&slab, &panel], own_weights);
                    &*own_weights
                };

                let results = pixels.images.clone().filter(|_| is_last);
                let results = results
                    .map(|image| out.prefetcher(pixels.region(self.out_shape, image, &panel)));
                let windows =
                    next.iter().filter(|_| panel.end == channels.end).flat_map(|(task, slab)| {
                        let planes = (task.block.images.clone(), slab.clone());
                        self.inputs.window.prefetchers(source, planes, first_tile(&task.block))
                    });
                let kernels = match spans(panel.end..channels.end, width).next() {
                    Some(panel) => Some((&slab, panel)),
                    None => next.as_ref().map(|(task, slab)| {
                        (
                            slab,
                            task.channels.start..task.channels.end.min(task.channels.start + width),
                        )
                    }),
                };
                let kernels = kernels.filter(|_| !self.shares_weights);
                let kernels =
                    kernels.map(|(slab, panel)| self.kernels(slab, &panel).prefetcher(weight));
                let upcoming = &mut Upcoming::new(
                    results.chain(windows).chain(kernels),
                    tiles.len() * steps.len(),
                );

                for (point, sums) in sums.chunks_mut(sum_pitch).enumerate() {
                    let product = Gathered {
                        rows: tiles.at(point),
                        steps: &steps,
                        columns: panel.len(),
                        left: at_point(inputs, input_pitch, point),
                        is_depthwise: false,
                        right: at_point(weights, weight_pitch, point),
                        out: sums,
                        accumulate: slab.start > 0,
                        next: [
                            at_point(weights, weight_pitch, point + 1),
                            at_point(inputs, input_pitch, point + 1),
                        ],
                    };
                    product.multiply(upcoming);
                }
                if is_last {
                    // SAFETY: no other task has these pixels and channels.
                    unsafe { self.write(block, &panel, sums, window, out) };
                }
            }
        }
    }

    /// Transforms a panel of sums back to pixels, and writes them.
    ///
    /// # Safety
    /// No other thread may use these channels of the block's pixels.
    unsafe fn write(
        &self,
        block: &Block,
        panel: &Range<usize>,
        sums: &[f32],
        window: &mut [f32],
        out: &Output<'_>,
    ) {
        let (tiles, pixels) = ([block.rows.len(), block.columns.len()], self.pixels(block));
        let (from, to) =
            (at_points(self.pitches()[1], tiles[1], panel_width()), in_window(&self.results));
        for (at, image) in block.images.clone().enumerate() {
            for written in spans(panel.clone(), lanes()) {
                let sums = &sums[at * block.area() * panel_width() + written.start - panel.start..];
                apply(Sums, tiles, (sums, from), (window, to));
                let region = pixels.region(self.out_shape, image, &written);
                // SAFETY: the caller vouches for the region.
                unsafe { out.write(region, written.start, window, self.results.strides()) };
            }
        }
    }
}
