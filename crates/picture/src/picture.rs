//! A decoded picture.

use image::codecs::jpeg::JpegEncoder;
use image::metadata::Orientation;
use image::{DynamicImage, ExtendedColorType, RgbImage};

use crate::error::{PictureError, Result};
use crate::resize::{Filter, resize};

/// A width and a height in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    /// In pixels.
    pub width: u32,
    /// In pixels.
    pub height: u32,
}

impl Size {
    /// The bytes of so many RGB pixels.
    pub fn bytes(self) -> usize {
        3 * self.width as usize * self.height as usize
    }

    pub(crate) fn transposed(self) -> Self {
        Self { width: self.height, height: self.width }
    }
}

/// A rectangle of a picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// The first column.
    pub left: u32,
    /// The first row.
    pub top: u32,
    /// It must end inside the picture.
    pub size: Size,
}

/// RGB bytes, pixel after pixel and row after row.
#[derive(Clone, Debug, PartialEq)]
pub struct Picture(RgbImage);

impl Picture {
    /// `None` unless there are [`Size::bytes`] bytes.
    pub fn new(size: Size, bytes: Vec<u8>) -> Option<Self> {
        let is_whole = bytes.len() == size.bytes();
        RgbImage::from_raw(size.width, size.height, bytes).filter(|_| is_whole).map(Self)
    }

    /// Its width and height.
    pub fn size(&self) -> Size {
        Size { width: self.0.width(), height: self.0.height() }
    }

    /// The pixels.
    pub fn bytes(&self) -> &[u8] {
        self.0.as_raw()
    }

    /// A region, resized with antialiasing unless it has that size.
    pub fn part(&self, region: Region, size: Size, filter: Filter) -> Result<Self> {
        let Region { left, top, size: Size { width, height } } = region;
        let mut part = RgbImage::new(size.width, size.height);
        let crop = [left, top, width, height].map(f64::from);
        resize(self.bytes(), self.0.width(), crop, &mut part, size.width, filter)?;
        Ok(Self(part))
    }

    /// With left and right swapped.
    #[must_use]
    pub fn mirrored(self) -> Self {
        self.turned(Orientation::FlipHorizontal)
    }

    /// The bytes as `[3, height, width]`.
    pub fn planes(&self) -> Vec<u8> {
        let pixels = self.bytes().as_chunks::<3>().0;
        let mut planes = Vec::with_capacity(self.bytes().len());
        (0..3).for_each(|channel| planes.extend(pixels.iter().map(|pixel| pixel[channel])));
        planes
    }

    /// The content of a JPEG file.
    pub fn to_jpeg(&self) -> Result<Vec<u8>> {
        let (mut file, Size { width, height }) = (Vec::new(), self.size());
        JpegEncoder::new_with_quality(&mut file, 80)
            .encode(self.bytes(), width, height, ExtendedColorType::Rgb8)
            .map_err(PictureError::damaged)?;
        Ok(file)
    }

    pub(crate) fn turned(self, orientation: Orientation) -> Self {
        let mut image = DynamicImage::ImageRgb8(self.0);
        image.apply_orientation(orientation);
        Self(image.into_rgb8())
    }
}
