//! Tells a file's format from its content.

use std::io::{BufRead, Read, Seek};
use std::path::Path;

use image::ImageFormat;

use crate::error::{PictureError, Result};

const READ_ENDINGS: [&str; 10] =
    ["bmp", "gif", "jfif", "jpe", "jpeg", "jpg", "png", "tif", "tiff", "webp"];
const UNREAD_ENDINGS: [&str; 15] = [
    "avif", "dcm", "exr", "hdr", "heic", "heif", "jp2", "jxl", "pbm", "pgm", "pnm", "ppm", "psd",
    "svg", "tga",
];
/// Most of these are TIFF files whose first picture is only a small preview.
const CAMERA_RAW_ENDINGS: [&str; 9] =
    ["arw", "cr2", "cr3", "dng", "nef", "orf", "pef", "raf", "rw2"];

/// A picture's bytes, in a file or in memory.
pub trait Input: BufRead + Seek {}

impl<T: BufRead + Seek> Input for T {}

/// Whether the name is that of a picture, even of one that cannot be decoded.
pub fn has_picture_ending(name: &Path) -> bool {
    let mut known = READ_ENDINGS.iter().chain(&UNREAD_ENDINGS).chain(&CAMERA_RAW_ENDINGS);
    known.any(|known| has_ending(name, known))
}

/// Whether a file is meant as a picture, by its name or its first bytes.
pub fn is_picture(name: &Path, input: &mut dyn Input) -> bool {
    has_picture_ending(name)
        || !matches!(format_of(name, input), Err(PictureError::Empty | PictureError::Unknown))
}

/// Leaves `input` at its start.
pub(crate) fn format_of(name: &Path, input: &mut dyn Input) -> Result<ImageFormat> {
    use ImageFormat::{Bmp, Gif, Jpeg, Png, Tiff, WebP};
    let mut start = Vec::new();
    input.take(16).read_to_end(&mut start)?;
    input.rewind()?;
    let named = |endings: &[&str]| {
        let ending = endings.iter().find(|ending| has_ending(name, ending));
        ending.map(|ending| PictureError::Unsupported(ending.to_uppercase()))
    };
    match (image::guess_format(&start).ok(), start.get(4..12)) {
        _ if start.is_empty() => Err(PictureError::Empty),
        (Some(format @ (Gif | Jpeg | Png | WebP)), _) => Ok(format),
        (Some(Tiff), _) => named(&CAMERA_RAW_ENDINGS).map_or(Ok(Tiff), Err),
        _ if start.starts_with(b"II+\0") || start.starts_with(b"MM\0+") => {
            Err(PictureError::UnsupportedTiff("BigTIFF".into()))
        }
        // A text may start with `BM` too, but has no zero in what would be the header's size.
        (Some(Bmp), _) if start.get(15) == Some(&0) => Ok(Bmp),
        (_, Some(b"ftypheic" | b"ftypheix" | b"ftypmif1")) => {
            Err(PictureError::Unsupported("HEIC".into()))
        }
        (_, Some(b"ftypavif")) => Err(PictureError::Unsupported("AVIF".into())),
        _ => Err(named(&UNREAD_ENDINGS)
            .or(named(&CAMERA_RAW_ENDINGS))
            .unwrap_or(PictureError::Unknown)),
    }
}

fn has_ending(name: &Path, ending: &str) -> bool {
    name.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending))
}
