use std::fmt;

use crate::Size2d;
use crate::ops::window::write_setting;

/// How a convolution's kernel moves over its input, with PyTorch's names and defaults.
///
/// ```
/// # use tealight_core::ConvOptions;
/// let halving = ConvOptions::new().stride(2).padding(1);
/// let along_rows = ConvOptions::new().dilation([1, 4]).same_padding();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct ConvOptions {
    pub(super) stride: Size2d,
    /// `None` keeps the input's size.
    pub(super) padding: Option<Size2d>,
    pub(super) output_padding: Size2d,
    pub(super) dilation: Size2d,
    pub(super) groups: usize,
}

impl Default for ConvOptions {
    fn default() -> Self {
        let (zero, one) = (0.into(), 1.into());
        Self { stride: one, padding: Some(zero), output_padding: zero, dilation: one, groups: 1 }
    }
}

impl ConvOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The distance between the kernel's positions. Default: 1.
    pub fn stride(self, stride: impl Into<Size2d>) -> Self {
        Self { stride: stride.into(), ..self }
    }

    /// The zeros on each side of the input. A transposed convolution cuts as much off each side of
    /// its output. Default: 0.
    pub fn padding(self, padding: impl Into<Size2d>) -> Self {
        Self { padding: Some(padding.into()), ..self }
    }

    /// Pads so that the output has the input's size, with any odd zero at the end. It needs a
    /// stride of 1, and a convolution that is not transposed.
    pub fn same_padding(self) -> Self {
        Self { padding: None, ..self }
    }

    /// Extends a transposed convolution's output at the end, by less than the stride or the
    /// dilation. Default: 0.
    pub fn output_padding(self, output_padding: impl Into<Size2d>) -> Self {
        Self { output_padding: output_padding.into(), ..self }
    }

    /// The distance between the kernel's elements. Default: 1.
    pub fn dilation(self, dilation: impl Into<Size2d>) -> Self {
        Self { dilation: dilation.into(), ..self }
    }

    /// Splits the input's and the output's channels into groups that are convolved apart. As many
    /// groups as channels make a depthwise convolution. Default: 1.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }
}

/// As `stride 2, padding 1`: the stride, and what else is not the default.
impl fmt::Display for ConvOptions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "stride {}", self.stride)?;
        match self.padding {
            Some(padding) => write_setting(formatter, "padding", padding, 0)?,
            None => formatter.write_str(", same padding")?,
        }
        write_setting(formatter, "output padding", self.output_padding, 0)?;
        write_setting(formatter, "dilation", self.dilation, 1)?;
        write_setting(formatter, "groups", self.groups.into(), 1)
    }
}
