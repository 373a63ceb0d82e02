use std::fmt;

use crate::Size2d;
use crate::ops::window::write_setting;

/// The windows of a pooling, with PyTorch's names and defaults. A size alone converts to this.
///
/// ```
/// # use tealight_core::{PoolOptions, Tensor};
/// let images = Tensor::new([0.0; 64], [1, 1, 8, 8])?;
/// assert_eq!(images.max_pool2d(2)?.shape(), [1, 1, 4, 4]);
/// assert_eq!(images.max_pool2d(PoolOptions::new(3).stride(1))?.shape(), [1, 1, 6, 6]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct PoolOptions {
    pub(super) kernel_size: Size2d,
    pub(super) stride: Size2d,
    pub(super) padding: Size2d,
    pub(super) dilation: Size2d,
    pub(super) ceil_mode: bool,
    pub(super) count_include_pad: bool,
}

impl PoolOptions {
    pub(in crate::ops) fn is_dilated(&self) -> bool {
        self.dilation != 1.into()
    }

    /// Windows of this size, side by side.
    pub fn new(kernel_size: impl Into<Size2d>) -> Self {
        let kernel_size = kernel_size.into();
        Self {
            kernel_size,
            stride: kernel_size,
            padding: 0.into(),
            dilation: 1.into(),
            ceil_mode: false,
            count_include_pad: true,
        }
    }

    /// The distance between windows. Default: the kernel's size.
    pub fn stride(self, stride: impl Into<Size2d>) -> Self {
        Self { stride: stride.into(), ..self }
    }

    /// How far windows reach past each side, at most half the kernel's size. A maximum never
    /// comes from there. Default: 0.
    pub fn padding(self, padding: impl Into<Size2d>) -> Self {
        Self { padding: padding.into(), ..self }
    }

    /// The distance between a window's elements, for a maximum only. Default: 1.
    pub fn dilation(self, dilation: impl Into<Size2d>) -> Self {
        Self { dilation: dilation.into(), ..self }
    }

    /// Whether leftover rows and columns get a window that is cut short. Default: false.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    /// Whether an average counts the padding, as zeros. Default: true, as in PyTorch and unlike Keras.
    pub fn count_include_pad(self, count_include_pad: bool) -> Self {
        Self { count_include_pad, ..self }
    }
}

impl<Size: Into<Size2d>> From<Size> for PoolOptions {
    fn from(kernel_size: Size) -> Self {
        Self::new(kernel_size)
    }
}

/// As `kernel 3, stride 2`: the kernel's size, and what else is not the default.
impl fmt::Display for PoolOptions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "kernel {}", self.kernel_size)?;
        write_setting(formatter, "stride", self.stride, self.kernel_size)?;
        write_setting(formatter, "padding", self.padding, 0)?;
        write_setting(formatter, "dilation", self.dilation, 1)?;
        formatter.write_str(if self.ceil_mode { ", ceil mode" } else { "" })?;
        formatter.write_str(if self.count_include_pad { "" } else { ", padding not counted" })
    }
}
