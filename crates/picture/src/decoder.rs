//! From a header to an upright, resized picture.

use std::io::SeekFrom;
use std::path::Path;

use image::ImageFormat;
use image::metadata::Orientation;

use crate::error::{PIXEL_LIMIT, PictureError, Result, SIDE_LIMIT};
use crate::format::format_of;
use crate::jpeg::Jpeg;
use crate::raster::Raster;
use crate::reservation::Reservation;
use crate::resize::resize;
use crate::{Filter, Input, Picture, Size};

/// Rows are resized in stripes of about this size.
const STRIPE_BYTES: usize = 512 << 10;
/// A decoder's tables, its buffer of the file, and its thread's stack.
const FIXED_BYTES: usize = 256 << 10;

/// A size to give an upright picture, and how much of the result to keep.
#[derive(Clone, Copy, Debug)]
pub struct Resizing {
    /// The whole picture's new size.
    pub size: Size,
    /// Only so much around the centre is computed.
    pub kept: Size,
    /// It is widened when shrinking, which is the antialiasing.
    pub filter: Filter,
}

/// A picture whose header has been read and is within the limits.
pub struct Decoder<'a> {
    rows: Rows<'a>,
    /// As it is stored, which may be on its side.
    size: Size,
    orientation: Orientation,
}

enum Rows<'a> {
    Jpeg(Box<Jpeg<'a>>),
    Raster(Raster<'a>),
}

impl<'a> Decoder<'a> {
    /// The content tells the format. `name` only explains why one is not read.
    pub fn open(name: &Path, input: &'a mut dyn Input) -> Result<Self> {
        let len = input.seek(SeekFrom::End(0))?;
        input.rewind()?;
        let (size, orientation, rows) = match format_of(name, input)? {
            ImageFormat::Jpeg => {
                let jpeg = Box::new(Jpeg::open(input, len)?);
                (jpeg.size, jpeg.orientation(), Rows::Jpeg(jpeg))
            }
            format => {
                let mut raster = Raster::open(input, len, format)?;
                (raster.size, raster.orientation(), Rows::Raster(raster))
            }
        };
        let Size { width, height } = size;
        match u64::from(width) * u64::from(height) {
            0 => Err(PictureError::damaged("its header gives no size")),
            1..=PIXEL_LIMIT if width.max(height) <= SIDE_LIMIT => {
                let orientation = orientation.unwrap_or(Orientation::NoTransforms);
                Ok(Self { rows, size, orientation })
            }
            _ => Err(PictureError::TooLarge { width, height }),
        }
    }

    /// The size of the upright picture.
    pub fn size(&self) -> Size {
        self.turn(self.size)
    }

    /// An upper estimate of what [`decode`](Self::decode) takes.
    pub fn memory_bytes(&self, resizing: Resizing) -> usize {
        let (Size { width, height }, kept) = (self.size, self.turn(resizing.kept));
        let stripe = Size { width, height: self.stripe_rows() as u32 }.bytes();
        let own = match &self.rows {
            Rows::Jpeg(jpeg) => jpeg.memory_bytes() + stripe,
            // With a stripe's copies in other types, of which the widest is four floats.
            Rows::Raster(raster) => raster.memory_bytes() + 8 * stripe,
        };
        let narrowed = Size { width: kept.width, height }.bytes();
        let filter_weights = 96 * (width.max(height) + kept.width.max(kept.height)) as usize;
        FIXED_BYTES + own + narrowed + filter_weights + 2 * kept.bytes()
    }

    /// Resizes each row as it is decoded, and then the columns. So the whole of a plain JPEG is
    /// never in memory.
    pub fn decode(self, resizing: Resizing) -> Result<Picture> {
        let _reservation = Reservation::new(self.memory_bytes(resizing))?;
        let (Size { width, height }, filter) = (self.size, resizing.filter);
        let (size, kept) = (self.turn(resizing.size), self.turn(resizing.kept));
        let (left, kept_width) = centre(width, size.width, kept.width);
        let (top, kept_height) = centre(height, size.height, kept.height);

        let mut narrowed = Vec::with_capacity(Size { width: kept.width, height }.bytes());
        let mut narrow = |stripe: &[u8]| {
            let (start, rows) = (narrowed.len(), stripe.len() / (3 * width as usize));
            narrowed.resize(start + 3 * kept.width as usize * rows, 0);
            let crop = [left, 0.0, kept_width, rows as f64];
            resize(stripe, width, crop, &mut narrowed[start..], kept.width, filter)
        };
        let stripe_rows = self.stripe_rows();
        match self.rows {
            Rows::Jpeg(jpeg) => jpeg.read(stripe_rows, &mut narrow)?,
            Rows::Raster(raster) => raster.read(stripe_rows, &mut narrow)?,
        }
        let (mut bytes, crop) = (vec![0; kept.bytes()], [0.0, top, kept.width.into(), kept_height]);
        resize(&narrowed, kept.width, crop, &mut bytes, kept.width, filter)?;
        Ok(Picture::new(kept, bytes).ok_or(PictureError::CutOff)?.turned(self.orientation))
    }

    fn stripe_rows(&self) -> usize {
        let rows = (STRIPE_BYTES / (3 * self.size.width as usize)).max(1).next_multiple_of(16);
        rows.min(self.size.height as usize)
    }

    /// An upright size as it is stored, and the other way round.
    fn turn(&self, size: Size) -> Size {
        use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
        match self.orientation {
            Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH => size.transposed(),
            _ => size,
        }
    }
}

/// The start and the length of the stored pixels that become the middle `kept` of `resized`.
fn centre(stored: u32, resized: u32, kept: u32) -> (f64, f64) {
    let start = f64::from(stored) * f64::from(resized - kept) / f64::from(resized) / 2.0;
    (start, f64::from(stored) - 2.0 * start)
}
