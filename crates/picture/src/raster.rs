//! The formats other than JPEG, which the `image` crate decodes whole.

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits};

use crate::error::{PictureError, Result};
use crate::tiff::Tags;
use crate::{Input, Size, claims, orientation};

/// For colour profiles and other metadata.
const METADATA_LIMIT_BYTES: usize = 16 << 20;
/// For the padding of a small picture's tiles.
const PADDING_BYTES: usize = 1 << 20;

pub(crate) struct Raster<'a> {
    decoder: Box<dyn ImageDecoder + 'a>,
    format: ImageFormat,
    tags: Tags,
    png_orientation: Option<Orientation>,
    pub size: Size,
}

impl<'a> Raster<'a> {
    pub fn open(input: &'a mut dyn Input, len: u64, format: ImageFormat) -> Result<Self> {
        let (mut tags, mut png_orientation) = (Tags::default(), None);
        match format {
            ImageFormat::WebP => claims::check_webp(input, len)?,
            ImageFormat::Tiff => tags = Tags::read(input, len)?,
            ImageFormat::Png => png_orientation = orientation::in_png(input),
            _ => {}
        }
        input.rewind()?;
        let mut reader = ImageReader::with_format(input, format);
        reader.limits(limits(METADATA_LIMIT_BYTES));
        let decoder = Box::new(reader.into_decoder().map_err(|cause| refusal(cause, format))?);
        let (width, height) = decoder.dimensions();
        Ok(Self { decoder, format, tags, png_orientation, size: Size { width, height } })
    }

    pub fn orientation(&mut self) -> Option<Orientation> {
        self.png_orientation.or_else(|| self.decoder.orientation().ok())
    }

    /// Only PNG and BMP are decoded in place. The others hold up to two more copies.
    pub fn memory_bytes(&self) -> usize {
        let copies = if matches!(self.format, ImageFormat::Png | ImageFormat::Bmp) { 1 } else { 3 };
        usize::try_from(copies * self.decoder.total_bytes()).unwrap_or(usize::MAX >> 1)
    }

    /// Gives `receive` the RGB rows from the top, at most `rows` at a time.
    pub fn read(mut self, rows: usize, receive: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (format, is_premultiplied) = (self.format, self.tags.is_premultiplied);
        let refusal = |cause| refusal(cause, format);
        self.decoder.set_limits(limits(self.memory_bytes() + PADDING_BYTES)).map_err(refusal)?;
        let Size { width, height } = self.size;
        match DynamicImage::from_decoder(self.decoder).map_err(refusal)? {
            DynamicImage::ImageRgb8(image) => {
                image.chunks(3 * width as usize * rows).try_for_each(receive)
            }
            image => (0..height).step_by(rows).try_for_each(|top| {
                let stripe = image.crop_imm(0, top, width, rows as u32).into_rgba8();
                let pixels = stripe
                    .as_chunks()
                    .0
                    .iter()
                    .copied()
                    .map(|pixel| on_white(pixel, is_premultiplied));
                receive(Vec::from_iter(pixels).as_flattened())
            }),
        }
    }
}

/// Without a background, a black drawing on a transparent one would be all black.
fn on_white([red, green, blue, alpha]: [u8; 4], is_premultiplied: bool) -> [u8; 3] {
    if is_premultiplied {
        return [red, green, blue].map(|value| value.saturating_add(255 - alpha));
    }
    let darkness = |value: u8| (u32::from(255 - value) * u32::from(alpha) + 127) / 255;
    [red, green, blue].map(|value| 255 - darkness(value) as u8)
}

fn limits(bytes: usize) -> Limits {
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(bytes as u64);
    limits
}

fn refusal(cause: ImageError, format: ImageFormat) -> PictureError {
    match cause {
        ImageError::IoError(cause) if cause.kind() == std::io::ErrorKind::UnexpectedEof => {
            PictureError::CutOff
        }
        ImageError::Unsupported(cause) if format == ImageFormat::Tiff => {
            PictureError::UnsupportedTiff(format!("{:.200}", cause.to_string()))
        }
        cause => PictureError::damaged(cause),
    }
}
