//! Winograd's F(4 × 4, 3 × 3): 36 multiplications for a tile of 16 pixels, in place of 144.
//!
//! Tiles and weights are transformed to 6 × 6 points. At each point the sum over channels, or over
//! tiles for the weight's gradient, is one [`Gathered`](super::gathered::Gathered) product.

mod images;
mod tiles;
mod transforms;
mod weight_gradient;

pub(super) use self::images::ImagePass;
use self::tiles::TILE;
pub(super) use self::weight_gradient::WeightPass;
use crate::ConvGeometry;

/// The batch has no say in this, so that an example's result is the same in any batch.
pub(super) fn suits(geometry: &ConvGeometry) -> bool {
    /// With fewer channels, the transforms work on vectors that are partly empty.
    const FEWEST_CHANNELS: usize = 16;
    let ConvGeometry { kernel, stride, dilation, groups, input_size, output_size, .. } = *geometry;
    (kernel, stride, dilation, groups) == ([3; 2], [1; 2], [1; 2], 1)
        && geometry.input_channels.min(geometry.output_channels) >= FEWEST_CHANNELS
        && [input_size, output_size].as_flattened().iter().all(|&side| side >= TILE)
}
