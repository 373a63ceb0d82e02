//! From files to lines of text, whatever their compression, encoding and line ends.

mod encoding;
mod files;
mod lines;
mod scan;

pub use files::Files;
pub(crate) use lines::LineReader;
pub(crate) use scan::{Scan, Scanner};
