//! The output, and the input's gradient.
//!
//! A task is a block of the result's pixels in some of its channels. The rows of its products are
//! pixels, and the steps are the channels and taps of a slab. An element's sum depends only on the
//! slabs, which follow from the weight's shape.

use std::iter::zip;
use std::ops::Range;

use super::groups::Groups;
use crate::cpu::caches::cache_len;
use crate::cpu::convolution::blocks::{Block, Blocks, digits, even_part, piece};
use crate::cpu::convolution::gathered::{Gathered, Table, Upcoming};
use crate::cpu::convolution::layout::{Output, Region, read_interleaved};
use crate::cpu::convolution::tasks::{
    self, LINE, Needs, is_balanced, pitch, split, useful_threads,
};
use crate::cpu::convolution::window::{Axis, Images, Window};
use crate::cpu::parallel::spans;
use crate::{ConvGeometry, View};

/// The most steps in a slab, unless one channel has more taps.
const STEPS: usize = 256;
/// The most channels in a task.
const CHANNELS: usize = 256;
/// The same where the pixels divide into phases, and so more of them are needed.
const PHASED_CHANNELS: usize = 64;
/// The most pixels in a phase. Packing the weights then takes under a percent of the time.
const PIXELS: usize = 1024;
/// The share of the L2 cache for a task's sums, and for its windows.
const CACHE_SIXTEENTHS: usize = 7;
/// A task is not made smaller than this many pixels just to occupy more threads.
const FEWEST_PIXELS: usize = 48;

pub(in crate::cpu::convolution) struct ImagePass {
    is_backward: bool,
    out_shape: [usize; 4],
    axes: [Axis; 2],
    groups: Groups,
    /// The planes in a slab.
    slab: usize,
    blocks: Blocks,
    window: Window,
    task_groups: usize,
    task_channels: usize,
    threads: usize,
}

struct Task {
    block: Block,
    groups: Range<usize>,
    /// Within each group.
    channels: Range<usize>,
}

/// The pixels of a block that the same taps reach. Only a strided input's gradient has several.
struct Phase {
    pixels: Table,
    taps: Vec<[usize; 2]>,
    steps: Table,
}

impl ImagePass {
    pub fn new(geometry: &ConvGeometry, is_backward: bool) -> Self {
        let mut shapes = [geometry.input_shape(), geometry.output_shape()];
        shapes.rotate_left(usize::from(is_backward));
        let out_shape @ [batch, _, height, width] = shapes[1];
        let axis = if is_backward { Axis::backward } else { Axis::forward };
        let axes = [0, 1].map(|at| axis(geometry, at));
        let groups = Groups::new(geometry, shapes.map(|shape| shape[1]));
        let taps = geometry.kernel[0] * geometry.kernel[1];
        let phases = axes[0].period * axes[1].period;
        let slab = even_part(groups.read, STEPS * phases.min(taps).min(2) / taps, 1);

        // Wide tasks copy their windows less often, and tall ones pack the weights less often.
        let widest = if phases > 1 { PHASED_CHANNELS } else { CHANNELS };
        let task_channels = even_part(groups.written, widest, groups.width());
        let task_groups = even_part(groups.count, CHANNELS / task_channels, 1);
        let across = groups.written.div_ceil(task_channels) * groups.count.div_ceil(task_groups);
        let (threads, room) = (useful_threads(geometry), cache_len() * CACHE_SIXTEENTHS / 16);
        let mut pixels = (room / task_channels).min(PIXELS * phases.min(4));
        loop {
            let blocks = Blocks::new(batch, [height, width], pixels);
            let cells = [0, 1].map(|axis| {
                let (len, period) = (blocks.size[1 + axis], axes[axis].period);
                let is_aligned = len == out_shape[2 + axis] || len.is_multiple_of(period);
                len.div_ceil(period) + usize::from(!is_aligned)
            });
            let window = Window::new(&axes, cells, groups.is_depthwise);
            let fits = window.len().saturating_mul(blocks.size[0] * slab) <= room;
            let is_shared = is_balanced(blocks.count() * across, threads);
            if blocks.cells() == 1 || fits && (is_shared || blocks.cells() <= FEWEST_PIXELS) {
                return Self {
                    is_backward,
                    out_shape,
                    axes,
                    groups,
                    slab,
                    blocks,
                    window,
                    task_groups,
                    task_channels,
                    threads,
                };
            }
            pixels = blocks.cells() * 3 / 4;
        }
    }

    fn taps(&self) -> usize {
        self.axes[0].phases.len() * self.axes[1].phases.len()
    }

    /// From one plane of a block's windows to the next.
    fn plane_pitch(&self) -> usize {
        pitch(self.blocks.size[0] * self.window.len())
    }

    /// From one plane of the packed weights to the next, and from one tap to the next. The
    /// gradient keeps each tap's weights together, since a phase uses only some taps.
    fn packed_strides(&self) -> [usize; 2] {
        let width = self.groups.width();
        if self.is_backward {
            [width, pitch(self.slab * width)]
        } else {
            [self.taps() * width, width]
        }
    }

    /// The lengths of the windows, the packed weights and the sums.
    fn lens(&self) -> [usize; 3] {
        let packed = self.taps() * pitch(self.slab * self.groups.width());
        let sums = (self.blocks.cells() * self.task_channels).next_multiple_of(LINE);
        [self.slab * self.plane_pitch(), packed, sums]
    }

    pub fn needs(&self) -> Needs {
        let threads = self.threads.min(self.counts().iter().product());
        Needs { shared: 0, for_each_thread: self.lens().iter().sum(), threads }
    }

    fn counts(&self) -> [usize; 3] {
        let across = self.groups.written.div_ceil(self.task_channels);
        [self.blocks.count(), self.groups.count.div_ceil(self.task_groups), across]
    }

    fn task(&self, number: usize) -> Task {
        let [block, groups, channels] = digits(number, self.counts());
        Task {
            block: self.blocks.get(block),
            groups: piece(groups, self.task_groups, self.groups.count),
            channels: piece(channels, self.task_channels, self.groups.written),
        }
    }

    fn first_cell(&self, block: &Block) -> [usize; 2] {
        [block.rows.start / self.axes[0].period, block.columns.start / self.axes[1].period]
    }

    fn phases(&self, block: &Block) -> Vec<Phase> {
        // Along one axis: for each phase its taps, and its first position in the block.
        let [down, across] = [(0, &block.rows), (1, &block.columns)].map(|(axis, range)| {
            let Axis { period, phases, .. } = &self.axes[axis];
            let mut taps = Vec::from_iter(0..phases.len());
            taps.sort_by_key(|&tap| phases[tap]);
            Vec::from_iter(taps.chunk_by(|&one, &other| phases[one] == phases[other]).map(|taps| {
                let first = (phases[taps[0]] + period - range.start % period) % period;
                let first_cell = (range.start + first) / period - range.start / period;
                (
                    taps.to_vec(),
                    Vec::from_iter(zip(first_cell.., (first..range.len()).step_by(*period))),
                )
            }))
        });
        let ([row_stride, column_stride], width) =
            (self.window.cell_strides(), self.groups.width());
        let (window_len, area, columns) = (self.window.len(), block.area(), block.columns.len());
        let mut phases = Vec::new();
        for (row_taps, rows) in &down {
            for (column_taps, in_row) in &across {
                let mut pixels = Table::default();
                for image in 0..block.images.len() {
                    for (cell, row) in rows {
                        let (left, out) =
                            (image * window_len + cell * row_stride, image * area + row * columns);
                        pixels.extend(in_row.iter().map(|(cell, column)| {
                            [left + cell * column_stride, (out + column) * width]
                        }));
                    }
                }
                let taps = row_taps
                    .iter()
                    .flat_map(|&row| column_taps.iter().map(move |&column| [row, column]));
                phases.push(Phase { pixels, taps: taps.collect(), steps: Table::default() });
            }
        }
        phases
    }

    fn steps(&self, taps: &[[usize; 2]], planes: usize) -> Table {
        let ([plane_stride, tap_stride], pitch) = (self.packed_strides(), self.plane_pitch());
        let number = |[row, column]: [usize; 2]| row * self.axes[1].phases.len() + column;
        let taps = Vec::from_iter(
            taps.iter().map(|&tap| [self.window.tap(tap), number(tap) * tap_stride]),
        );
        let mut steps = Table::default();
        for plane in 0..planes {
            steps.extend(
                taps.iter()
                    .map(|[left, right]| [plane * pitch + left, plane * plane_stride + right]),
            );
        }
        steps
    }

    /// The weights that join a slab to some of its group's channels.
    fn weights(&self, group: usize, slab: &Range<usize>, own: &Range<usize>) -> Region {
        let (Groups { read, written, .. }, taps) = (self.groups, self.taps());
        let (start, channels) =
            (group * read * written, self.groups.written_channels(group, own).len());
        let (channel_stride, row_stride) = if self.is_backward { (1, written) } else { (read, 1) };
        Region {
            start: (start + own.start * channel_stride + slab.start * row_stride) * taps,
            channels,
            rows: slab.len(),
            columns: taps,
            channel_stride: channel_stride * taps,
            row_stride: row_stride * taps,
        }
    }

    pub fn run(&self, source: Images<'_>, weight: View<'_>, out: &Output<'_>, scratch: &mut [f32]) {
        let count = self.counts().iter().product();
        tasks::run(count, self.needs(), scratch, &|number, scratch| {
            let following = (number + 1 < count).then(|| self.task(number + 1));
            // SAFETY: each task runs once.
            unsafe {
                self.compute(&self.task(number), following.as_ref(), (source, weight), out, scratch)
            };
        });
    }

    /// # Safety
    /// No other thread may run the same task.
    unsafe fn compute(
        &self,
        task: &Task,
        following: Option<&Task>,
        (source, weight): (Images<'_>, View<'_>),
        out: &Output<'_>,
        scratch: &mut [f32],
    ) {
        let [windows, packed, sums] = split(scratch, self.lens());
        let (Task { block, channels, .. }, groups) = (task, self.groups);
        let (width, first_cell) = (groups.width(), self.first_cell(block));
        self.window.clear(source, first_cell, windows);
        let (mut phases, mut planes) = (self.phases(block), 0);
        let has_gaps = phases.iter().map(|phase| phase.pixels.len()).sum::<usize>() < block.cells();
        if has_gaps {
            sums.fill(0.0);
        }
        let panels = || spans(channels.clone(), width);
        let slabs = |task| slabs(task, groups.read, self.slab);
        let mut later = slabs(task).skip(1).chain(following.into_iter().flat_map(slabs));

        for (_, group, slab) in slabs(task) {
            for (image, out) in zip(block.images.clone(), (0..).step_by(self.window.len())) {
                let planes = (image, groups.read_channels(group, &slab));
                self.window.read(
                    source,
                    planes,
                    first_cell,
                    &mut windows[out..],
                    self.plane_pitch(),
                );
            }
            if planes != slab.len() {
                planes = slab.len();
                phases.iter_mut().for_each(|phase| phase.steps = self.steps(&phase.taps, planes));
            }
            let is_last = slab.end == groups.read;
            let written = groups.written_channels(group, channels);
            let results = block.images.clone().filter(|_| is_last);
            let results =
                results.map(|image| out.prefetcher(block.region(self.out_shape, image, &written)));
            let operands = later.next().into_iter().flat_map(|(task, group, slab)| {
                let planes = (task.block.images.clone(), groups.read_channels(group, &slab));
                let windows = self.window.prefetchers(source, planes, self.first_cell(&task.block));
                windows.chain([self.weights(group, &slab, &task.channels).prefetcher(weight)])
            });
            let work: usize =
                phases.iter().map(|phase| phase.pixels.len() * phase.steps.len()).sum();
            let upcoming =
                &mut Upcoming::new(results.chain(operands), work * channels.len().div_ceil(width));

            for (panel, sums) in zip(panels(), sums.chunks_mut(block.cells() * width)) {
                read_interleaved(
                    weight,
                    self.weights(group, &slab, &panel),
                    packed,
                    self.packed_strides(),
                );
                for Phase { pixels, steps, .. } in &phases {
                    let product = Gathered {
                        rows: pixels,
                        steps,
                        columns: panel.len(),
                        left: windows,
                        is_depthwise: groups.is_depthwise,
                        right: packed,
                        out: sums,
                        accumulate: slab.start > 0,
                        next: [&[]; 2],
                    };
                    product.multiply(upcoming);
                }
                if !is_last {
                    continue;
                }
                let written = groups.written_channels(group, &panel);
                for (image, sums) in zip(block.images.clone(), sums.chunks(block.area() * width)) {
                    let region = block.region(self.out_shape, image, &written);
                    // SAFETY: no other task has these pixels and channels.
                    unsafe {
                        out.write(region, written.start, sums, [region.columns * width, width])
                    };
                }
            }
        }
    }
}

/// Each group of a task, with each slab of its planes.
fn slabs(
    task: &Task,
    planes: usize,
    slab: usize,
) -> impl Iterator<Item = (&Task, usize, Range<usize>)> {
    task.groups
        .clone()
        .flat_map(move |group| spans(0..planes, slab).map(move |slab| (task, group, slab)))
}
