//! Finds an orientation where Pillow does and the decoders do not.

use std::io::{Read, SeekFrom};

use image::metadata::Orientation;

use crate::Input;

const PNG_SIGNATURE_BYTES: u64 = 8;
const PNG_CHECKSUM_BYTES: i64 = 4;
const EXIF_LIMIT_BYTES: u32 = 64 << 10;

/// That of a PNG file's EXIF chunk, which may come after the pixels. It moves `input`.
pub(crate) fn in_png(input: &mut dyn Input) -> Option<Orientation> {
    input.seek(SeekFrom::Start(PNG_SIGNATURE_BYTES)).ok()?;
    loop {
        let mut header = [[0; 4]; 2];
        input.read_exact(header.as_flattened_mut()).ok()?;
        let len = u32::from_be_bytes(header[0]);
        match &header[1] {
            b"eXIf" => {
                let mut exif = Vec::new();
                input.take(len.min(EXIF_LIMIT_BYTES).into()).read_to_end(&mut exif).ok()?;
                return Orientation::from_exif_chunk(&exif);
            }
            name if name == b"IEND" || !name.iter().all(u8::is_ascii_alphabetic) => return None,
            _ => input.seek_relative(i64::from(len) + PNG_CHECKSUM_BYTES).ok()?,
        }
    }
}

/// XMP has it as an attribute or as an element.
pub(crate) fn in_xmp(xmp: &[u8]) -> Option<Orientation> {
    let text = String::from_utf8_lossy(xmp);
    text.split("tiff:Orientation").skip(1).find_map(|rest| match rest.as_bytes() {
        [b'=', b'"' | b'\'', digit, ..] | [b'>', digit, ..] => {
            Orientation::from_exif(digit.wrapping_sub(b'0'))
        }
        _ => None,
    })
}
