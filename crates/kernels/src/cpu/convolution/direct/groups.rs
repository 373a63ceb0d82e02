//! How a pass's channels divide into groups.

use std::ops::Range;

use crate::ConvGeometry;
use crate::cpu::convolution::blocks::piece;
use crate::cpu::convolution::simd::{lanes, panel_width};

#[derive(Clone, Copy)]
pub(super) struct Groups {
    pub count: usize,
    /// The planes of a group's window.
    pub read: usize,
    /// The channels that a group's vectors run along.
    pub written: usize,
    all_written: usize,
    /// Whether a group is a vector of the convolution's own groups.
    pub is_depthwise: bool,
}

impl Groups {
    pub fn new(geometry: &ConvGeometry, [all_read, all_written]: [usize; 2]) -> Self {
        let count = geometry.groups;
        let [read, written] = [all_read, all_written].map(|channels| channels / count);
        if count > 1 && [read, written] == [1, 1] {
            let count = count.div_ceil(lanes());
            return Self { count, read, written: lanes(), all_written, is_depthwise: true };
        }
        Self { count, read, written, all_written, is_depthwise: false }
    }

    /// The floats in a row of a panel.
    pub fn width(self) -> usize {
        self.written.next_multiple_of(lanes()).min(panel_width())
    }

    /// The tensor's channels for some planes of a group's window.
    pub fn read_channels(self, group: usize, planes: &Range<usize>) -> Range<usize> {
        if self.is_depthwise {
            return piece(group, self.written, self.all_written);
        }
        group * self.read + planes.start..group * self.read + planes.end
    }

    /// The tensor's channels for some of a group's own.
    pub fn written_channels(self, group: usize, own: &Range<usize>) -> Range<usize> {
        group * self.written + own.start..self.all_written.min(group * self.written + own.end)
    }
}
