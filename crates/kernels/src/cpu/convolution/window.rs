//! A copy of the pixels that a block reads, with zeros for the padding.

use std::ops::Range;

use super::layout::{Region, read_interleaved, read_planes};
use super::simd::lanes;
use crate::cpu::prefetch::Prefetcher;
use crate::{ConvGeometry, View};

/// A tensor of images.
#[derive(Clone, Copy)]
pub(super) struct Images<'a> {
    pub data: View<'a>,
    pub shape: [usize; 4],
}

/// What is read along one axis. Tap `t` of cell `c` reads the position `c × step + shifts[t]`, and
/// adds to the position `c × period + phases[t]` of the result.
pub(super) struct Axis {
    step: usize,
    shifts: Vec<isize>,
    pub period: usize,
    pub phases: Vec<usize>,
}

impl Axis {
    /// Tiles of `taps` neighbouring pixels.
    pub fn tiles(step: usize, taps: usize, padding: isize) -> Self {
        let shifts = Vec::from_iter((0..taps).map(|tap| tap as isize - padding));
        Self { step, shifts, period: 1, phases: vec![0; taps] }
    }

    /// From the input to the output.
    pub fn forward(geometry: &ConvGeometry, axis: usize) -> Self {
        let shift =
            |tap| (tap * geometry.dilation[axis]) as isize - geometry.padding[axis] as isize;
        let shifts = Vec::from_iter((0..geometry.kernel[axis]).map(shift));
        Self { step: geometry.stride[axis], phases: vec![0; shifts.len()], shifts, period: 1 }
    }

    /// From the output's gradient to the input's. Each tap reaches only one position in every
    /// `stride`, so no zeros are multiplied.
    pub fn backward(geometry: &ConvGeometry, axis: usize) -> Self {
        let Self { step: period, shifts, .. } = Self::forward(geometry, axis);
        let split = |shift: &isize| {
            (-shift.div_euclid(period as isize), shift.rem_euclid(period as isize) as usize)
        };
        let (shifts, phases) = shifts.iter().map(split).unzip();
        Self { step: 1, shifts, period, phases }
    }
}

/// One axis of a window: segments of equal length, each a copy of a stretch of the image's axis.
struct Side {
    step: usize,
    /// Where each segment starts in the image, for cell 0.
    segments: Vec<isize>,
    segment_len: usize,
    /// The image's positions from one of a segment's to the next.
    skip: usize,
    /// Where each tap of the first cell is.
    taps: Vec<usize>,
}

/// The part of a segment that is inside the image.
struct Run {
    in_window: usize,
    in_image: usize,
    len: usize,
}

impl Side {
    /// Has one segment for all taps, unless they are so far apart that one for each is shorter.
    fn new(axis: &Axis, cells: usize, can_skip: bool) -> Self {
        let (step, shifts) = (axis.step, &axis.shifts);
        let first = shifts[0].min(shifts[shifts.len() - 1]);
        let shared_len = (cells - 1) * step + shifts[0].abs_diff(shifts[shifts.len() - 1]) + 1;
        let skip = if can_skip { step } else { 1 };
        let own_len = (cells - 1) * step / skip + 1;
        if own_len * shifts.len() < shared_len {
            let taps = Vec::from_iter((0..shifts.len()).map(|tap| tap * own_len));
            return Self { step, segments: shifts.clone(), segment_len: own_len, skip, taps };
        }
        let taps = Vec::from_iter(shifts.iter().map(|shift| shift.abs_diff(first)));
        Self { step, segments: vec![first], segment_len: shared_len, skip: 1, taps }
    }

    fn len(&self) -> usize {
        self.segments.len() * self.segment_len
    }

    fn runs(&self, first_cell: usize, image_len: usize) -> impl Iterator<Item = Run> {
        self.segments.iter().enumerate().filter_map(move |(segment, shift)| {
            let start = (first_cell * self.step) as isize + shift;
            let before =
                |position: usize| ((position as isize - start).max(0) as usize).div_ceil(self.skip);
            let (first, end) = (before(0), before(image_len).min(self.segment_len));
            (first < end).then(|| Run {
                in_window: segment * self.segment_len + first,
                in_image: (start + (first * self.skip) as isize) as usize,
                len: end - first,
            })
        })
    }
}

/// The layout of the copy, for one image.
pub(super) struct Window {
    sides: [Side; 2],
    /// The floats from one pixel to the next.
    unit: usize,
}

impl Window {
    /// For `[rows, columns]` of cells. An interleaved window holds a vector of channels, and any
    /// other holds one.
    pub fn new(axes: &[Axis; 2], cells: [usize; 2], is_interleaved: bool) -> Self {
        let sides = [0, 1].map(|axis| Side::new(&axes[axis], cells[axis], axis == 0));
        Self { sides, unit: if is_interleaved { lanes() } else { 1 } }
    }

    pub fn len(&self) -> usize {
        self.sides[0].len().saturating_mul(self.strides()[0])
    }

    /// From a row of pixels to the next, and from a column to the next.
    pub fn strides(&self) -> [usize; 2] {
        [self.sides[1].len() * self.unit, self.unit]
    }

    /// From a row of cells to the next, and from a column to the next.
    pub fn cell_strides(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.sides[axis].step / self.sides[axis].skip * self.strides()[axis])
    }

    /// The offset of a tap from its cell.
    pub fn tap(&self, [row, column]: [usize; 2]) -> usize {
        self.sides[0].taps[row] * self.strides()[0] + self.sides[1].taps[column] * self.unit
    }

    /// Where [`read`](Self::read) writes along each axis. Equal values leave the same gaps.
    pub fn padding(&self, images: Images<'_>, first_cell: [usize; 2]) -> [Vec<Range<usize>>; 2] {
        [0, 1].map(|axis| {
            let runs = self.sides[axis].runs(first_cell[axis], images.shape[2 + axis]);
            runs.map(|run| run.in_window..run.in_window + run.len).collect()
        })
    }

    /// Fills windows with zeros, if [`read`](Self::read) will leave gaps in them.
    pub fn clear(&self, images: Images<'_>, first_cell: [usize; 2], windows: &mut [f32]) {
        let has_gaps = (0..2).any(|axis| {
            let runs = self.sides[axis].runs(first_cell[axis], images.shape[2 + axis]);
            runs.map(|run| run.len).sum::<usize>() < self.sides[axis].len()
        });
        if has_gaps {
            windows.fill(0.0);
        }
    }

    /// Each rectangle that is copied, with its offset in the window.
    fn regions(
        &self,
        images: Images<'_>,
        (image, channels): (usize, Range<usize>),
        first_cell: [usize; 2],
    ) -> impl Iterator<Item = (Region, usize)> {
        let [_, all_channels, height, width] = images.shape;
        let (plane, channels) = (image * all_channels + channels.start, channels.len());
        self.sides[0].runs(first_cell[0], height).flat_map(move |rows| {
            self.sides[1].runs(first_cell[1], width).map(move |columns| {
                let region = Region {
                    start: (plane * height + rows.in_image) * width + columns.in_image,
                    channels,
                    rows: rows.len,
                    columns: columns.len,
                    channel_stride: height * width,
                    row_stride: self.sides[0].skip * width,
                };
                (region, rows.in_window * self.strides()[0] + columns.in_window * self.unit)
            })
        })
    }

    /// Copies some channels of an image. Unless they are interleaved, they are `pitch` apart.
    pub fn read(
        &self,
        images: Images<'_>,
        planes: (usize, Range<usize>),
        first_cell: [usize; 2],
        out: &mut [f32],
        pitch: usize,
    ) {
        for (region, offset) in self.regions(images, planes, first_cell) {
            if self.unit == 1 {
                read_planes(images.data, region, &mut out[offset..], [pitch, self.strides()[0]]);
            } else {
                read_interleaved(images.data, region, &mut out[offset..], self.strides());
            }
        }
    }

    /// Prefetchers for what [`read`](Self::read) would read of each image.
    pub fn prefetchers(
        &self,
        images: Images<'_>,
        (numbers, channels): (Range<usize>, Range<usize>),
        first_cell: [usize; 2],
    ) -> impl Iterator<Item = Option<Prefetcher>> {
        let regions = numbers
            .flat_map(move |image| self.regions(images, (image, channels.clone()), first_cell));
        regions.map(move |(region, _)| region.prefetcher(images.data))
    }
}
