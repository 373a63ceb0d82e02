//! The sizes that convolution, pooling and upsampling share, and their checks.

use std::fmt;

use tealight_kernels::Planes;

use crate::memory::array::element_count;
use crate::{Error, LayerName, Result};

/// The limit of an image's side, and of a window's settings. The kernels index a plane in 32 bits.
pub(super) const MAX_SIDE: usize = 1 << 27;

/// A height and a width: `[3, 5]`, `(3, 5)`, or `3` for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size2d([usize; 2]);

impl From<usize> for Size2d {
    fn from(both: usize) -> Self {
        Self([both; 2])
    }
}

impl From<[usize; 2]> for Size2d {
    fn from(sizes: [usize; 2]) -> Self {
        Self(sizes)
    }
}

impl From<(usize, usize)> for Size2d {
    fn from(sizes: (usize, usize)) -> Self {
        Self(sizes.into())
    }
}

impl From<Size2d> for [usize; 2] {
    fn from(size: Size2d) -> Self {
        size.0
    }
}

/// `3`, or `3 × 5` if they differ.
impl fmt::Display for Size2d {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [height, width] if height == width => write!(formatter, "{width}"),
            [height, width] => write!(formatter, "{height} × {width}"),
        }
    }
}

/// The dimensions after the examples and the channels. The kernels see one as a height of 1.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Axes {
    One,
    Two,
}

impl Axes {
    /// `shape` as `[examples, channels, height, width]`, if it has these axes.
    pub fn widen(self, shape: &[usize]) -> Option<[usize; 4]> {
        match (self, shape) {
            (Self::One, &[examples, channels, length]) => Some([examples, channels, 1, length]),
            (Self::Two, _) => shape.try_into().ok(),
            _ => None,
        }
    }

    /// The reverse of [`widen`](Self::widen).
    pub fn narrow(self, shape @ [examples, channels, _, length]: [usize; 4]) -> Vec<usize> {
        if self == Self::One { vec![examples, channels, length] } else { shape.into() }
    }

    pub fn names(self) -> &'static str {
        if self == Self::One { "length" } else { "height, width" }
    }

    pub fn show(self, [height, width]: [usize; 2]) -> String {
        if self == Self::One { width.to_string() } else { format!("{height} × {width}") }
    }

    /// Checks an op's input, and [widens](Self::widen) its shape.
    pub fn input(self, name: &'static str, shape: &[usize]) -> Result<[usize; 4]> {
        let names = self.names();
        let Some(images) = self.widen(shape) else {
            let lacks_one = self.widen(&[&[1], shape].concat()).is_some();
            let advice = if lacks_one { ". `unsqueeze` adds the missing dimension" } else { "" };
            let problem =
                format!("takes [examples, channels, {names}], but was given {shape:?}{advice}");
            return Err(Error::shape(name, problem));
        };
        if images[1..].contains(&0) {
            let problem =
                format!("takes no size of 0 in [channels, {names}], but was given {shape:?}");
            return Err(Error::shape(name, problem));
        }
        self.expect_in_limits(name, "an input", images).map(|()| images)
    }

    pub fn expect_in_limits(self, name: &'static str, what: &str, shape: [usize; 4]) -> Result<()> {
        let size @ [height, width] = [shape[2], shape[3]];
        let is_countable = element_count(&shape).max(element_count(&shape[1..])) < usize::MAX;
        if height.max(width) <= MAX_SIDE && height * width <= Planes::MAX_LEN && is_countable {
            return Ok(());
        }
        let problem = format!(
            "cannot have {what} of {} in {} channels. The limits are {MAX_SIDE} for a side, and {} \
             for a channel",
            self.show(size),
            shape[1],
            Planes::MAX_LEN
        );
        Err(Error::shape(name, problem))
    }

    /// A setting as `[height, width]`. It must be at least `least`, which one axis has as its height.
    pub fn setting(self, setting: &'static str, size: Size2d, least: usize) -> Result<[usize; 2]> {
        let Size2d(sizes @ [height, width]) = size;
        if !sizes.iter().all(|size| (least..=MAX_SIDE).contains(size)) {
            return Err(refuse_setting(setting, size, format!("from {least} to {MAX_SIDE}")));
        }
        match self {
            Self::One if height != width => Err(refuse_setting(setting, size, "one number")),
            Self::One => Ok([least, width]),
            Self::Two => Ok(sizes),
        }
    }

    /// The error for a window that has no place in its input.
    pub fn refuse_window(
        self,
        name: &'static str,
        [extent, input, padding]: [[usize; 2]; 3],
    ) -> Error {
        let [extent, input, padding] = [extent, input, padding].map(|size| self.show(size));
        let problem = format!(
            "cannot fit a window that spans {extent} into an input of {input} with a padding of \
             {padding}. Use a larger input, more padding or a smaller window"
        );
        Error::shape(name, problem)
    }
}

/// Refuses a setting in the name of the running layer.
pub(super) fn refuse_setting(
    setting: &'static str,
    value: impl fmt::Display,
    expected: impl fmt::Display,
) -> Error {
    Error::setting(setting, value, format!("{expected} in {}", LayerName::current()))
}

/// The positions from a window's first tap to its last.
pub(super) fn extent_of(kernel: [usize; 2], dilation: [usize; 2]) -> Result<[usize; 2]> {
    let extent =
        [0, 1].map(|axis| (kernel[axis] - 1).saturating_mul(dilation[axis]).saturating_add(1));
    match extent.iter().all(|&extent| extent <= MAX_SIDE) {
        true => Ok(extent),
        false => {
            Err(refuse_setting("a window's span", Size2d(extent), format!("at most {MAX_SIDE}")))
        }
    }
}

/// Writes `, name value` unless the value is the usual one.
pub(super) fn write_setting(
    formatter: &mut fmt::Formatter<'_>,
    name: &str,
    value: Size2d,
    usual: impl Into<Size2d>,
) -> fmt::Result {
    if value == usual.into() { Ok(()) } else { write!(formatter, ", {name} {value}") }
}
