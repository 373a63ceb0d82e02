//! The weight's gradient.
//!
//! A task is some input and output channels, over one part of the batch. The rows of its products
//! are channels and taps, and the steps are a block's pixels. An element's sum depends only on the
//! blocks and the parts, which follow from the shape.

use std::iter::zip;
use std::ops::Range;

use super::groups::Groups;
use crate::ConvGeometry;
use crate::cpu::caches::cache_len;
use crate::cpu::convolution::blocks::{Block, Blocks, digits, even_part, piece};
use crate::cpu::convolution::gathered::{Gathered, Table, Upcoming};
use crate::cpu::convolution::layout::{Output, Region, read_interleaved};
use crate::cpu::convolution::tasks::{
    self, LINE, Needs, Parts, is_balanced, pitch, split, useful_threads,
};
use crate::cpu::convolution::window::{Axis, Images, Window};
use crate::cpu::parallel::spans;

/// The most pixels in a block.
const STEPS: usize = 256;
/// The most floats in a block's windows for one channel, unless one pixel reads more.
const PLANE: usize = 64 * 1024;
/// The most output channels in a task.
const CHANNELS: usize = 256;
/// The share of the L2 cache for a task's sums, and for its windows.
const CACHE_SIXTEENTHS: usize = 5;

pub(in crate::cpu::convolution) struct WeightPass {
    kernel: [usize; 2],
    groups: Groups,
    blocks: Blocks,
    window: Window,
    pub parts: Parts,
    task_planes: usize,
    task_channels: usize,
    threads: usize,
}

impl WeightPass {
    pub fn new(geometry: &ConvGeometry) -> Self {
        let axes = [0, 1].map(|axis| Axis::forward(geometry, axis));
        let groups = Groups::new(geometry, [geometry.input_channels, geometry.output_channels]);
        let mut pixels = if groups.is_depthwise { 2 * STEPS } else { STEPS };
        let (blocks, window, plane) = loop {
            let blocks = Blocks::new(geometry.batch, geometry.output_size, pixels);
            let window = Window::new(&axes, [blocks.size[1], blocks.size[2]], groups.is_depthwise);
            let plane = window.len().saturating_mul(blocks.size[0]);
            if plane <= PLANE || blocks.cells() == 1 {
                break (blocks, window, plane);
            }
            pixels = blocks.cells() / 2;
        };
        let parts = Parts::new(geometry, blocks.count(), 2);

        let (threads, room) = (useful_threads(geometry), cache_len() * CACHE_SIXTEENTHS / 16);
        let taps = geometry.kernel[0] * geometry.kernel[1];
        let mut task_channels = even_part(groups.written, CHANNELS / taps.min(2), groups.width());
        let mut task_planes = even_part(groups.read, room / plane.max(taps * task_channels), 1);
        let tasks = |planes: usize, channels: usize| {
            let in_group = groups.read.div_ceil(planes) * groups.written.div_ceil(channels);
            parts.count * groups.count * in_group
        };
        while !is_balanced(tasks(task_planes, task_channels), threads) {
            if task_channels > groups.width() {
                task_channels = (task_channels / 2).next_multiple_of(groups.width());
            } else if task_planes > 1 {
                task_planes = task_planes.div_ceil(2);
            } else {
                break;
            }
        }
        let kernel = geometry.kernel;
        Self { kernel, groups, blocks, window, parts, task_planes, task_channels, threads }
    }

    fn taps(&self) -> usize {
        self.kernel[0] * self.kernel[1]
    }

    /// From one plane of a block's windows to the next.
    fn plane_pitch(&self) -> usize {
        pitch(self.blocks.size[0] * self.window.len())
    }

    /// The lengths of the windows, the packed gradient and the sums.
    fn lens(&self) -> [usize; 3] {
        let packed = self.blocks.cells() * self.groups.width();
        let sums = self.task_planes * self.taps() * self.task_channels;
        [self.task_planes * self.plane_pitch(), packed, sums].map(|len| len.next_multiple_of(LINE))
    }

    pub fn needs(&self) -> Needs {
        let threads = self.threads.min(self.counts().iter().product());
        Needs {
            shared: self.parts.scratch_len(),
            for_each_thread: self.lens().iter().sum(),
            threads,
        }
    }

    fn counts(&self) -> [usize; 4] {
        let Groups { count, read, written, .. } = self.groups;
        [
            self.parts.count,
            count,
            written.div_ceil(self.task_channels),
            read.div_ceil(self.task_planes),
        ]
    }

    fn rows(&self, planes: usize) -> Table {
        let taps = (0..self.taps()).map(|tap| self.window.tap(digits(tap, self.kernel)));
        let (taps, pitch) = (Vec::from_iter(taps), self.plane_pitch());
        let offsets = (0..planes).flat_map(|plane| taps.iter().map(move |tap| plane * pitch + tap));
        zip(offsets, (0..).step_by(self.groups.width())).map(<[usize; 2]>::from).collect()
    }

    fn steps(&self, block: &Block) -> Table {
        let ([row_stride, column_stride], width) =
            (self.window.cell_strides(), self.groups.width());
        let mut steps = Table::default();
        for image in 0..block.images.len() {
            for row in 0..block.rows.len() {
                let (left, right) = (image * self.window.len() + row * row_stride, steps.len());
                let columns = 0..block.columns.len();
                steps.extend(
                    columns.map(|column| [left + column * column_stride, (right + column) * width]),
                );
            }
        }
        steps
    }

    /// `outputs` has one for each part.
    pub fn run(&self, operands: [Images<'_>; 2], outputs: &[Output<'_>], scratch: &mut [f32]) {
        tasks::run(self.counts().iter().product(), self.needs(), scratch, &|number, scratch| {
            let [part, group, channels, planes] = digits(number, self.counts());
            let channels = piece(channels, self.task_channels, self.groups.written);
            let planes = piece(planes, self.task_planes, self.groups.read);
            let sums =
                self.sum(operands, self.parts.blocks(part), group, [&planes, &channels], scratch);

            let (rows, width) = (planes.len() * self.taps(), self.groups.width());
            let stride = self.groups.read * self.taps();
            for (panel, sums) in zip(spans(channels, width), sums.chunks(rows * width)) {
                let written = self.groups.written_channels(group, &panel);
                let start = written.start * stride + planes.start * self.taps();
                let region = Region::runs(start, written.len(), stride, rows);
                // SAFETY: no other task has this part and these channels.
                unsafe { outputs[part].write(region, 0, sums, [0, width]) };
            }
        });
    }

    /// Returns `[panels, planes × taps, panel width]`.
    fn sum<'a>(
        &self,
        [input, gradient]: [Images<'_>; 2],
        blocks: Range<usize>,
        group: usize,
        [planes, channels]: [&Range<usize>; 2],
        scratch: &'a mut [f32],
    ) -> &'a [f32] {
        let [windows, packed, sums] = split(scratch, self.lens());
        let (groups, width) = (self.groups, self.groups.width());
        let (read, written) =
            (groups.read_channels(group, planes), groups.written_channels(group, channels));
        let (rows, mut steps) = (self.rows(planes.len()), Table::default());
        let first_cell = |block: &Block| [block.rows.start, block.columns.start];
        let size = |block: &Block| [block.images.len(), block.rows.len(), block.columns.len()];
        let mut previous: Option<Block> = None;

        for number in blocks.clone() {
            let block = self.blocks.get(number);
            let padding = |block: &Block| self.window.padding(input, first_cell(block));
            if previous.as_ref().map(padding) != Some(padding(&block)) {
                self.window.clear(input, first_cell(&block), windows);
            }
            if previous.as_ref().map(size) != Some(size(&block)) {
                steps = self.steps(&block);
            }
            for (image, out) in zip(block.images.clone(), (0..).step_by(self.window.len())) {
                let (planes, out) = ((image, read.clone()), &mut windows[out..]);
                self.window.read(input, planes, first_cell(&block), out, self.plane_pitch());
            }
            let next = (number + 1 < blocks.end).then(|| self.blocks.get(number + 1));
            let operands = next.iter().flat_map(|next| {
                let planes = (next.images.clone(), read.clone());
                let gradients =
                    next.images.clone().map(|image| next.region(gradient.shape, image, &written));
                let gradients = gradients.map(|region| region.prefetcher(gradient.data));
                self.window.prefetchers(input, planes, first_cell(next)).chain(gradients)
            });
            let work = rows.len() * steps.len() * channels.len().div_ceil(width);
            let upcoming = &mut Upcoming::new(operands, work);

            for (panel, sums) in
                zip(spans(written.clone(), width), sums.chunks_mut(rows.len() * width))
            {
                for (image, out) in
                    zip(block.images.clone(), packed.chunks_mut(block.area() * width))
                {
                    let region = block.region(gradient.shape, image, &panel);
                    read_interleaved(gradient.data, region, out, [region.columns * width, width]);
                }
                let product = Gathered {
                    rows: &rows,
                    steps: &steps,
                    columns: panel.len(),
                    left: windows,
                    is_depthwise: groups.is_depthwise,
                    right: packed,
                    out: sums,
                    accumulate: number > blocks.start,
                    next: [&[]; 2],
                };
                product.multiply(upcoming);
            }
            previous = Some(block);
        }
        sums
    }
}
