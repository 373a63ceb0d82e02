//! Resizing with antialiasing.

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};

use crate::error::{PictureError, Result};

/// Pillow's filters of these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    /// A triangle.
    Bilinear,
    /// Catmull-Rom.
    Bicubic,
    /// With three lobes.
    Lanczos,
}

/// Resizes the part `[left, top, width, height]` of whole RGB rows into all the rows of `out`.
pub(crate) fn resize(
    rows: &[u8],
    row_pixels: u32,
    [left, top, width, height]: [f64; 4],
    out: &mut [u8],
    out_pixels: u32,
    filter: Filter,
) -> Result<()> {
    let count = |bytes: usize, pixels: u32| (bytes / (3 * pixels as usize)) as u32;
    let source =
        TypedImageRef::<U8x3>::from_buffer(row_pixels, count(rows.len(), row_pixels), rows)
            .map_err(PictureError::damaged)?;
    let mut out = TypedImage::<U8x3>::from_buffer(out_pixels, count(out.len(), out_pixels), out)
        .map_err(PictureError::damaged)?;
    let filter = match filter {
        Filter::Bilinear => FilterType::Bilinear,
        Filter::Bicubic => FilterType::CatmullRom,
        Filter::Lanczos => FilterType::Lanczos3,
    };
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter));
    Resizer::new()
        .resize_typed(&source, &mut out, &options.crop(left, top, width, height))
        .map_err(PictureError::damaged)
}
