//! The weight's gradient.
//!
//! A task is some input and output channels, over one part of the batch. It sums at each point over
//! all its tiles, and transforms the sums to taps once. An element's sum depends only on the blocks
//! and the parts, which follow from the shape.

use std::iter::zip;
use std::ops::Range;

use super::tiles::{
    Inputs, POINTS, TAPS, TILE, TileTables, at_point, at_points, first_tile, in_kernels, in_window,
    window,
};
use super::transforms::{Gradient, WeightSums, apply};
use crate::ConvGeometry;
use crate::cpu::convolution::blocks::{Block, Blocks, digits, even_part, piece};
use crate::cpu::convolution::gathered::{Gathered, Upcoming};
use crate::cpu::convolution::layout::{Output, Region};
use crate::cpu::convolution::simd::{lanes, panel_width};
use crate::cpu::convolution::tasks::{
    self, LINE, Needs, Parts, is_balanced, pitch, split, useful_threads,
};
use crate::cpu::convolution::window::{Images, Window};
use crate::cpu::parallel::spans;

/// The most tiles in a block. A panel of gradients at one point then stays in the L1 cache.
const TILES: usize = 64;
/// The most channels in a task. Wider ones would transform tiles less often, in more scratch space.
const INPUT_CHANNELS: usize = 64;
const OUTPUT_CHANNELS: usize = 256;
/// With this many blocks in a part, transforming its sums takes a few percent of its time.
const FEWEST_BLOCKS: usize = 4;

pub(in crate::cpu::convolution) struct WeightPass {
    /// Of the input and of the output.
    channels: [usize; 2],
    task_channels: [usize; 2],
    blocks: Blocks,
    inputs: Inputs,
    gradients: Window,
    pub parts: Parts,
    threads: usize,
}

impl WeightPass {
    pub fn new(geometry: &ConvGeometry) -> Self {
        let size = geometry.output_size.map(|len| len.div_ceil(TILE));
        let blocks = Blocks::new(geometry.batch, size, TILES);
        let (parts, threads) =
            (Parts::new(geometry, blocks.count(), FEWEST_BLOCKS), useful_threads(geometry));
        let (channels, units) =
            ([geometry.input_channels, geometry.output_channels], [lanes(), panel_width()]);
        let limits = [INPUT_CHANNELS, OUTPUT_CHANNELS];
        let mut sizes = [0, 1].map(|side| even_part(channels[side], limits[side], units[side]));
        let tasks = |sizes: [usize; 2]| {
            parts.count * channels[0].div_ceil(sizes[0]) * channels[1].div_ceil(sizes[1])
        };
        while !is_balanced(tasks(sizes), threads) {
            let larger =
                (0..2).filter(|&side| sizes[side] > units[side]).max_by_key(|&side| sizes[side]);
            let Some(side) = larger else { break };
            sizes[side] = (sizes[side] / 2).next_multiple_of(units[side]);
        }
        Self {
            channels,
            task_channels: sizes,
            blocks,
            inputs: Inputs::new(&blocks, sizes[0], geometry.padding.map(|len| len as isize)),
            gradients: window(&blocks, TILE, [0; 2]),
            parts,
            threads,
        }
    }

    /// From one point to the next, in a panel of gradients and in a panel of sums.
    fn pitches(&self) -> [usize; 2] {
        [self.blocks.cells(), self.task_channels[0]].map(|rows| pitch(rows * panel_width()))
    }

    /// The lengths of a window, the transformed tiles, a panel of gradients and the sums.
    fn lens(&self) -> [usize; 4] {
        let [gradients, sums] = self.pitches().map(|pitch| POINTS * pitch);
        let window = self.inputs.window.len().max(self.task_channels[0] * TAPS * lanes());
        let panels = self.task_channels[1] / panel_width();
        [window.next_multiple_of(LINE), POINTS * self.inputs.point_pitch, gradients, panels * sums]
    }

    pub fn needs(&self) -> Needs {
        let threads = self.threads.min(self.counts().iter().product());
        Needs {
            shared: self.parts.scratch_len(),
            for_each_thread: self.lens().iter().sum(),
            threads,
        }
    }

    fn counts(&self) -> [usize; 3] {
        let [read, written] =
            [0, 1].map(|side| self.channels[side].div_ceil(self.task_channels[side]));
        [self.parts.count, written, read]
    }

    /// `outputs` has one for each part.
    pub fn run(&self, operands: [Images<'_>; 2], outputs: &[Output<'_>], scratch: &mut [f32]) {
        tasks::run(self.counts().iter().product(), self.needs(), scratch, &|number, scratch| {
            let [part, written, read] = digits(number, self.counts());
            let read = piece(read, self.task_channels[0], self.channels[0]);
            let written = piece(written, self.task_channels[1], self.channels[1]);
            // SAFETY: no other task has this part and these channels.
            unsafe {
                self.compute(
                    operands,
                    self.parts.blocks(part),
                    [&read, &written],
                    &outputs[part],
                    scratch,
                )
            };
        });
    }

    /// # Safety
    /// No other thread may use these channels of `out`.
    unsafe fn compute(
        &self,
        [input, gradient]: [Images<'_>; 2],
        blocks: Range<usize>,
        [read, written]: [&Range<usize>; 2],
        out: &Output<'_>,
        scratch: &mut [f32],
    ) {
        let [window, inputs, gradients, sums] = split(scratch, self.lens());
        let ([gradient_pitch, sum_pitch], input_pitch) = (self.pitches(), self.inputs.point_pitch);
        let width = panel_width();
        let rows = self.inputs.channels(read.len(), width);

        for number in blocks.clone() {
            let (block, is_last) = (self.blocks.get(number), number + 1 == blocks.end);
            let next = (!is_last).then(|| self.blocks.get(number + 1));
            let tiles =
                TileTables::new(&block, [gradient.shape[2], gradient.shape[3]], [lanes(), width]);
            self.inputs.transform(input, (&block, read), window, inputs);

            for (panel, sums) in
                zip(spans(written.clone(), width), sums.chunks_mut(POINTS * sum_pitch))
            {
                self.transform_gradients(gradient, (&block, &panel), window, gradients);

                let results = is_last.then(|| out.prefetcher(self.kernels(read, &panel)));
                let windows = next.iter().filter(|_| panel.end == written.end).flat_map(|next| {
                    self.inputs.window.prefetchers(
                        input,
                        (next.images.clone(), read.clone()),
                        first_tile(next),
                    )
                });
                let later = match spans(panel.end..written.end, width).next() {
                    Some(panel) => Some((&block, panel)),
                    None => next.as_ref().zip(spans(written.clone(), width).next()),
                };
                let later = later.into_iter().flat_map(|(block, panel)| {
                    self.gradients.prefetchers(
                        gradient,
                        (block.images.clone(), panel),
                        first_tile(block),
                    )
                });
                let upcoming = &mut Upcoming::new(
                    windows.chain(later).chain(results),
                    rows.len() * tiles.len(),
                );

                for (point, sums) in sums.chunks_mut(sum_pitch).enumerate() {
                    let product = Gathered {
                        rows: &rows,
                        steps: tiles.at(point),
                        columns: panel.len(),
                        left: at_point(inputs, input_pitch, point),
                        is_depthwise: false,
                        right: at_point(gradients, gradient_pitch, point),
                        out: sums,
                        accumulate: number > blocks.start,
                        next: [
                            at_point(gradients, gradient_pitch, point + 1),
                            at_point(inputs, input_pitch, point + 1),
                        ],
                    };
                    product.multiply(upcoming);
                }
                for channels in spans(panel.clone(), lanes()).filter(|_| is_last) {
                    let sums =
                        (&sums[channels.start - panel.start..], at_points(sum_pitch, 1, width));
                    apply(WeightSums, [read.len(), 1], sums, (window, in_kernels()));
                    // SAFETY: the caller vouches for these channels.
                    unsafe { out.write(self.kernels(read, &channels), 0, window, [0, lanes()]) };
                }
            }
        }
    }

    /// The kernels that join some input channels to some output channels.
    fn kernels(&self, read: &Range<usize>, written: &Range<usize>) -> Region {
        let start = (written.start * self.channels[0] + read.start) * TAPS;
        Region::runs(start, written.len(), self.channels[0] * TAPS, read.len() * TAPS)
    }

    /// Writes `[points, tiles, panel width]`.
    fn transform_gradients(
        &self,
        gradient: Images<'_>,
        (block, panel): (&Block, &Range<usize>),
        window: &mut [f32],
        out: &mut [f32],
    ) {
        let tiles = [block.rows.len(), block.columns.len()];
        let (from, to) =
            (in_window(&self.gradients), at_points(self.pitches()[0], tiles[1], panel_width()));
        self.gradients.clear(gradient, first_tile(block), &mut window[..self.gradients.len()]);
        for (at, image) in block.images.clone().enumerate() {
            for channels in spans(panel.clone(), lanes()) {
                let out =
                    &mut out[at * block.area() * panel_width() + channels.start - panel.start..];
                self.gradients.read(gradient, (image, channels), first_tile(block), window, 0);
                apply(Gradient, tiles, (window, from), (out, to));
            }
        }
    }
}
