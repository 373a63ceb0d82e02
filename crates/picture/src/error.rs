//! Why a picture cannot be read.

use std::fmt::Display;

/// The most pixels in a picture.
pub const PIXEL_LIMIT: u64 = 150_000_000;
/// The most pixels along one side, which is JPEG's own limit.
pub const SIDE_LIMIT: u32 = 65_535;

const FORMATS: &str = "JPEG, PNG, WebP, TIFF, BMP or GIF";

pub(crate) type Result<T> = std::result::Result<T, PictureError>;

/// What is wrong with a picture, worded to follow its name.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PictureError {
    /// The file has no bytes.
    #[error("the file is empty")]
    Empty,
    /// Neither its content nor its name tells a format.
    #[error("its content is not {FORMATS}")]
    Unknown,
    /// A picture in a format that has no decoder here.
    #[error("tealight does not read {0} pictures, only {FORMATS}")]
    Unsupported(String),
    /// A TIFF file that may be sound, with a layout or a compression that has no decoder here.
    #[error("tealight does not read this kind of TIFF ({0}), so convert it to PNG")]
    UnsupportedTiff(String),
    /// The system has refused the memory for decoding it. The picture may be sound.
    #[error("decoding it takes {} MiB, which the system refuses, so shrink it", bytes.div_ceil(1 << 20))]
    OutOfMemory {
        /// What was asked for.
        bytes: usize,
    },
    /// Its header is over a limit.
    #[error(
        "it has {width} × {height} pixels, and the limit is {} million, with {SIDE_LIMIT} on a side",
        PIXEL_LIMIT / 1_000_000
    )]
    TooLarge {
        /// In pixels.
        width: u32,
        /// In pixels.
        height: u32,
    },
    /// The file ends before its last row.
    #[error("the picture is cut off")]
    CutOff,
    /// The decoder has refused it.
    #[error("the picture is damaged, or of a rare kind ({0})")]
    Damaged(String),
    /// The system has refused it.
    #[error("it cannot be read ({0})")]
    Io(#[from] std::io::Error),
}

impl PictureError {
    pub(crate) fn damaged(cause: impl Display) -> Self {
        Self::Damaged(format!("{:.200}", cause.to_string().trim()))
    }
}
