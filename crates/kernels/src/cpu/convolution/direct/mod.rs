//! Direct convolution, for any shape.
//!
//! A block's window is the left operand of a [gathered product](super::gathered), and the vectors
//! run along the result's channels. A depthwise convolution is the same with a vector of channels
//! in place of each single channel.

mod groups;
mod images;
mod weight_gradient;

pub(super) use self::images::ImagePass;
pub(super) use self::weight_gradient::WeightPass;
