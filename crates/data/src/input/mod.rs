//! From files to lines of text, whatever their compression, encoding and line ends.

mod encoding;
mod files;
mod lines;
mod normal;
mod scan;

pub use files::Files;
pub(crate) use files::Input;
pub(crate) use lines::LineReader;
pub(crate) use normal::{loose_form, normal_form, quoted};
pub(crate) use scan::{Job, Scan, Scanner};
