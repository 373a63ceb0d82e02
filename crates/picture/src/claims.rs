//! Checks the sizes that a WebP file claims for its parts, because its decoder allocates for a
//! claim before it finds that it is false.

use std::io::SeekFrom;

use crate::Input;
use crate::error::{PictureError, Result};

/// Each chunk must end inside the file, and no frame may be larger than the canvas.
pub(crate) fn check_webp(input: &mut dyn Input, len: u64) -> Result<()> {
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
    let end = len.min(8 + number(&read_at::<4>(input, 4)?));
    let (mut start, mut canvas) = (12, [u64::MAX; 2]);
    while start + 8 <= end {
        let header = read_at::<8>(input, start)?;
        let (content, mut size) = (start + 8, number(&header[4..]));
        if content + size > len {
            return Err(PictureError::CutOff);
        }
        match &header[..4] {
            b"VP8X" => {
                let sides = read_at::<6>(input, content + 4)?;
                canvas = [&sides[..3], &sides[3..]].map(|side| number(side) + 1);
            }
            b"VP8 " => {
                let sides = read_at::<4>(input, content + 6)?;
                let [width, height] = [&sides[..2], &sides[2..]].map(|side| number(side) & 0x3fff);
                if width > canvas[0] || height > canvas[1] {
                    return Err(PictureError::damaged("a frame is larger than the picture"));
                }
            }
            // An animation's frame has its own chunks after a header.
            b"ANMF" => size = 16,
            _ => {}
        }
        start = content + size.next_multiple_of(2);
    }
    Ok(input.rewind()?)
}

pub(crate) fn read_at<const LEN: usize>(input: &mut dyn Input, start: u64) -> Result<[u8; LEN]> {
    let mut bytes = [0; LEN];
    input.seek(SeekFrom::Start(start))?;
    input.read_exact(&mut bytes).map(|()| bytes).map_err(|_| PictureError::CutOff)
}
