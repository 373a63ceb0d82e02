//! Decodes a picture to upright RGB of a given size, in memory that its header tells beforehand.
//! It knows no model and no data set.

mod claims;
mod decoder;
mod error;
mod format;
mod jpeg;
mod orientation;
mod picture;
mod raster;
mod reservation;
mod resize;
mod tiff;

pub use decoder::{Decoder, Resizing};
pub use error::{PIXEL_LIMIT, PictureError, SIDE_LIMIT};
pub use format::{Input, has_picture_ending, is_picture};
pub use picture::{Picture, Region, Size};
pub use resize::Filter;
