//! JPEG, a few rows at a time. The `image` crate would hold the file and all its pixels, and would
//! fill the rest of a cut-off picture with grey.

use image::metadata::Orientation;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, ScanlineReadStatus};

use crate::error::{PictureError, Result};
use crate::{Input, Size, orientation};

pub(crate) struct Jpeg<'a> {
    decoder: JpegDecoder<&'a mut dyn Input>,
    file_bytes: usize,
    pub size: Size,
}

impl<'a> Jpeg<'a> {
    pub fn open(input: &'a mut dyn Input, len: u64) -> Result<Self> {
        let options = DecoderOptions::default()
            .jpeg_set_out_colorspace(ColorSpace::RGB)
            .set_max_width(usize::MAX)
            .set_max_height(usize::MAX);
        // Cameras leave harmless faults in the headers. One in the pixels' data is damage.
        let mut decoder = JpegDecoder::new_with_options(input, options.set_strict_mode(false));
        decoder.decode_headers().map_err(refusal)?;
        decoder.set_options(options.set_strict_mode(true));
        let (width, height) = decoder.dimensions().ok_or(PictureError::CutOff)?;
        let size = Size { width: width as u32, height: height as u32 };
        Ok(Self { decoder, file_bytes: len as usize, size })
    }

    pub fn orientation(&self) -> Option<Orientation> {
        let in_exif = self.decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
        in_exif.or_else(|| orientation::in_xmp(self.decoder.xmp()?))
    }

    /// Until its last scan, a progressive picture is held twice with 16 bits for every sample,
    /// beside the data of its scans.
    pub fn memory_bytes(&self) -> usize {
        const STRIPE_ROWS: usize = 64;
        let channels = self.decoder.input_colorspace().map_or(4, |own| own.num_components());
        let row_bytes = 2 * channels * (self.size.width as usize + 32);
        let held = 2 * row_bytes * (self.size.height as usize + 32) + 2 * self.file_bytes;
        let is_held = self.decoder.buffers_all_coefficients() != Some(false);
        STRIPE_ROWS * row_bytes + if is_held { held } else { 0 }
    }

    /// Gives `receive` the RGB rows from the top, at most `rows` at a time.
    pub fn read(mut self, rows: usize, receive: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let row_bytes = 3 * self.size.width as usize;
        let (mut session, mut stripe) = (self.decoder.scanline_output(), vec![0; rows * row_bytes]);
        let mut left = self.size.bytes();
        while left > 0 {
            let (stripe, mut filled) = (&mut stripe[..left.min(rows * row_bytes)], 0);
            while filled < stripe.len() {
                match session.read_scanlines(&mut stripe[filled..], row_bytes).map_err(refusal)? {
                    ScanlineReadStatus::RowsProcessed { rows: read @ 1.. } => {
                        filled += read * row_bytes;
                    }
                    _ => return Err(PictureError::CutOff),
                }
            }
            left -= filled;
            receive(stripe)?;
        }
        Ok(())
    }
}

fn refusal(cause: DecodeErrors) -> PictureError {
    if cause.is_recoverable_eof() { PictureError::CutOff } else { PictureError::damaged(cause) }
}
