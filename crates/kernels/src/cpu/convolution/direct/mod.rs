//! Direct convolution, for any shape.
//!
//! A block's window is the left operand of a [`Gathered`](super::tile::Gathered) product, and the
//! vectors run along the result's channels. A depthwise convolution is the same with a vector of
//! channels in place of each single channel.

mod images;
mod weight_gradient;

use std::ops::Range;

pub(super) use self::images::ImagePass;
pub(super) use self::weight_gradient::WeightPass;
use super::blocks::piece;
use super::simd::{lanes, panel_width};
use crate::ConvGeometry;

/// How a pass's channels divide into groups.
#[derive(Clone, Copy)]
struct Groups {
    count: usize,
    /// The planes of a group's window.
    read: usize,
    /// The channels that a group's vectors run along.
    written: usize,
    all_written: usize,
    /// Whether a group is a vector of the convolution's own groups.
    is_depthwise: bool,
}

impl Groups {
    fn new(geometry: &ConvGeometry, [all_read, all_written]: [usize; 2]) -> Self {
        let count = geometry.groups;
        let [read, written] = [all_read, all_written].map(|channels| channels / count);
        if count > 1 && [read, written] == [1, 1] {
            let count = count.div_ceil(lanes());
            return Self { count, read, written: lanes(), all_written, is_depthwise: true };
        }
        Self { count, read, written, all_written, is_depthwise: false }
    }

    /// The floats in a row of a panel.
    fn width(self) -> usize {
        self.written.next_multiple_of(lanes()).min(panel_width())
    }

    /// The tensor's channels for some planes of a group's window.
    fn read_channels(self, group: usize, planes: &Range<usize>) -> Range<usize> {
        if self.is_depthwise {
            return piece(group, self.written, self.all_written);
        }
        group * self.read + planes.start..group * self.read + planes.end
    }

    /// The tensor's channels for some of a group's own.
    fn written_channels(self, group: usize, own: &Range<usize>) -> Range<usize> {
        group * self.written + own.start..self.all_written.min(group * self.written + own.end)
    }
}
