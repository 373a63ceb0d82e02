//! A convolution as matrix products, which is how a card computes it.
//!
//! A column of the right matrix holds what one position of one example reads. The left matrix is
//! the weights, and the product's column holds what that position writes. Only a tile of columns
//! exists at a time.
//!
//! The input's gradient is such a convolution too, of the output's gradient. With a stride, a
//! position writes several neighbouring inputs, its phases, each from its own share of the kernel's
//! taps. So no zeros are inserted for the stride, and every input is written once.

#![cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "dry runs need only the sizes"))]

use std::ops::RangeInclusive;

use super::{ConvGeometry, ConvPass, Work};
use crate::DType;

/// Tensor cores are fastest on rows of a multiple of 16 bytes.
pub(crate) const ROW_STEP: usize = 8;
/// 32 MiB. Larger tiles save few launches, and leave the L2 cache.
const TILE_LEN: usize = 8 << 20;
/// With fewer columns, reading the weights would be most of a product.
const FEWEST_USEFUL_COLUMNS: usize = 256;
/// Products of fewer columns waste most of their work. Such examples are joined in a tile instead.
const FEWEST_POINTWISE_POSITIONS: usize = 32;

/// Leads from a position and a tap or phase to `position × stride + index × dilation + origin`,
/// along an axis of images of this `size`.
#[derive(Clone, Copy)]
pub(crate) struct Walk {
    pub size: usize,
    pub count: usize,
    pub stride: usize,
    pub dilation: isize,
    pub origin: isize,
}

#[derive(Clone, Copy)]
pub(crate) struct UnfoldedAxis {
    pub positions: usize,
    /// The taps that a position reads.
    pub source: Walk,
    /// The phases that a position writes.
    pub target: Walk,
    /// A phase's tap has the kernel's element `phase + tap × tap_step`, or zero past its end.
    pub tap_step: usize,
}

impl UnfoldedAxis {
    fn forward(own: &ConvGeometry, axis: usize) -> Self {
        let positions = own.output_size[axis];
        let source = Walk {
            size: own.input_size[axis],
            count: own.kernel[axis],
            stride: own.stride[axis],
            dilation: own.dilation[axis] as isize,
            origin: -(own.padding[axis] as isize),
        };
        let target = Walk { size: positions, count: 1, stride: 1, dilation: 0, origin: 0 };
        Self { positions, source, target, tap_step: 1 }
    }

    fn reversed(own: &ConvGeometry, axis: usize) -> Self {
        let Walk { size, count: kernel, stride, .. } = Self::forward(own, axis).source;
        let (padding, dilation) = (own.padding[axis], own.dilation[axis]);
        let common = greatest_common_divisor(stride, dilation);
        let (tap_step, phases) = (stride / common, kernel.min(stride / common));
        // The positions of which some phase is inside the input.
        let first = padding.saturating_sub((phases - 1) * dilation).div_ceil(stride);
        let source = Walk {
            size: own.output_size[axis],
            count: kernel.div_ceil(tap_step),
            stride: 1,
            dilation: -((dilation / common) as isize),
            origin: first as isize,
        };
        let origin = (first * stride) as isize - padding as isize;
        let target = Walk { size, count: phases, stride, dilation: dilation as isize, origin };
        let positions = (size + padding).div_ceil(stride) - first;
        Self { positions, source, target, tap_step }
    }

    /// Whether some of the target may be no position's phase.
    pub fn has_gaps(&self) -> bool {
        let Walk { count, stride, dilation, .. } = self.target;
        stride > 1 && (count < stride || dilation > 1)
    }
}

/// The matrices of one pass. The weight's gradient has those of the forward pass.
#[derive(Clone, Copy)]
pub(crate) struct Unfolding {
    pub geometry: ConvGeometry,
    pub is_reversed: bool,
    /// A group's channels that are read, and those that are written.
    pub channels: [usize; 2],
    pub axes: [UnfoldedAxis; 2],
}

impl Unfolding {
    /// The geometry must have passed its check.
    pub fn new(geometry: ConvGeometry, pass: ConvPass) -> Self {
        let is_reversed = pass == ConvPass::InputGradient;
        let [inputs, outputs] =
            [geometry.input_channels, geometry.output_channels].map(|all| all / geometry.groups);
        let of_axis = if is_reversed { UnfoldedAxis::reversed } else { UnfoldedAxis::forward };
        let channels = if is_reversed { [outputs, inputs] } else { [inputs, outputs] };
        Self { geometry, is_reversed, channels, axes: [0, 1].map(|axis| of_axis(&geometry, axis)) }
    }

    /// Whether direct kernels do the work, since each product would have a single input channel.
    pub fn is_depthwise(&self) -> bool {
        self.geometry.groups > 1 && self.geometry.groups == self.geometry.input_channels
    }

    /// Whether each example is a right matrix as it lies.
    pub fn is_pointwise(&self, dtype: DType) -> bool {
        let own = &self.geometry;
        (own.groups, own.kernel, own.stride, own.padding) == (1, [1; 2], [1; 2], [0; 2])
            && own.input_size == own.output_size
            && self.positions() >= FEWEST_POINTWISE_POSITIONS
            && (dtype == DType::F32 || self.positions().is_multiple_of(ROW_STEP))
    }

    /// Adds to `work` the tiles' calls, and the writing and reading of their columns.
    pub fn cost(&self, dtype: DType, work: Work) -> Work {
        let scratch_bytes = *self.scratch_lens().end() as f64 * size_of::<f32>() as f64;
        let work = Work { bytes: (work.bytes - scratch_bytes).max(0.0), ..work };
        if scratch_bytes == 0.0 || self.is_pointwise(dtype) {
            return work;
        }
        let sizes = [self.geometry.batch, self.positions(), self.column_len(), dtype.bytes()];
        let bytes: f64 = sizes.iter().map(|&size| size as f64).product();
        Work {
            bytes: work.bytes + 2.0 * bytes,
            calls: 3.0 * (bytes / scratch_bytes).ceil(),
            ..work
        }
    }

    /// The positions of one example.
    pub fn positions(&self) -> usize {
        self.axes[0].positions * self.axes[1].positions
    }

    /// The rows of one group's weights and results: channels × phases.
    pub fn rows(&self) -> usize {
        self.channels[1].saturating_mul(self.axes[0].target.count * self.axes[1].target.count)
    }

    /// The terms of each sum: channels × taps.
    pub fn depth(&self) -> usize {
        self.channels[0].saturating_mul(self.axes[0].source.count * self.axes[1].source.count)
    }

    pub fn padded_depth(&self) -> usize {
        self.depth().div_ceil(ROW_STEP).saturating_mul(ROW_STEP)
    }

    /// The elements of the left matrices, or zero if the weights serve as they are stored.
    pub fn arranged_len(&self) -> usize {
        let is_stored = !self.is_reversed && self.depth() == self.padded_depth();
        let rows = if is_stored { 0 } else { self.rows().saturating_mul(self.geometry.groups) };
        rows.saturating_mul(self.padded_depth())
    }

    /// The elements of one column of all groups, unfolded and multiplied.
    pub fn column_len(&self) -> usize {
        self.padded_depth().saturating_add(self.rows()).saturating_mul(self.geometry.groups)
    }

    /// See [`ConvGeometry::scratch_lens`].
    pub fn scratch_lens(&self) -> RangeInclusive<usize> {
        let all = self.geometry.batch.saturating_mul(self.positions());
        if all == 0 || self.is_depthwise() {
            return 0..=0;
        }
        // The start may have to be skipped, to align the rest.
        let fixed = self.arranged_len().saturating_add(ROW_STEP);
        let with = |columns: usize| columns.saturating_mul(self.column_len()).saturating_add(fixed);
        let useful = (TILE_LEN / self.column_len()).max(FEWEST_USEFUL_COLUMNS).min(all);
        with(ROW_STEP)..=with(useful.next_multiple_of(ROW_STEP))
    }
}

fn greatest_common_divisor(one: usize, other: usize) -> usize {
    if other == 0 { one } else { greatest_common_divisor(other, one % other) }
}
