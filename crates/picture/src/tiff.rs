//! Reads the tags of a TIFF file that its decoder ignores or fails on.

use crate::Input;
use crate::claims::read_at;
use crate::error::{PictureError, Result};

const TAG_BYTES: u64 = 12;
const PLANAR_CONFIGURATION: u64 = 284;
const TILE_WIDTH: u64 = 322;
const EXTRA_SAMPLES: u64 = 338;
/// The type of a tag whose values have 16 bits.
const SHORT: u64 = 3;

/// What the tags of the first picture say.
#[derive(Default)]
pub(crate) struct Tags {
    /// Whether the colours have been multiplied by the alpha.
    pub is_premultiplied: bool,
}

impl Tags {
    /// Refuses a tag with more values than the file has bytes, which the decoder would allocate
    /// for, and tiles in separate planes, on which it panics.
    pub fn read(input: &mut dyn Input, len: u64) -> Result<Self> {
        let header = read_at::<8>(input, 0)?;
        let number = |bytes: &[u8]| {
            let add = |sum: u64, byte: &u8| sum << 8 | u64::from(*byte);
            if header[0] == b'M' { bytes.iter().fold(0, add) } else { bytes.iter().rfold(0, add) }
        };
        let directory = number(&header[4..]);
        let (mut tags, mut is_planar, mut is_tiled) = (Self::default(), false, false);
        for index in 0..number(&read_at::<2>(input, directory)?) {
            let tag = read_at::<12>(input, directory + 2 + index * TAG_BYTES)?;
            if number(&tag[4..8]) > len {
                return Err(PictureError::damaged("a tag is larger than the file"));
            }
            let first = number(if number(&tag[2..4]) == SHORT { &tag[8..10] } else { &tag[8..] });
            match number(&tag[..2]) {
                PLANAR_CONFIGURATION => is_planar = first == 2,
                TILE_WIDTH => is_tiled = true,
                EXTRA_SAMPLES => tags.is_premultiplied = first == 1,
                _ => {}
            }
        }
        if is_planar && is_tiled {
            return Err(PictureError::UnsupportedTiff("tiles in separate planes".into()));
        }
        input.rewind()?;
        Ok(tags)
    }
}
