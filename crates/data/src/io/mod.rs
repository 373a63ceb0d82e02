//! Reads the user's files as lines of text, and keeps what a scan produces on disk.

mod blob;
mod cache;
mod counter;
mod encoding;
mod files;
mod indices;
mod json;
mod lines;
mod memory;
mod records;
mod text;

pub(crate) use blob::{Blob, Spool};
pub(crate) use cache::Cache;
pub(crate) use counter::{Tallied, Tally};
pub use files::Files;
pub(crate) use files::Input;
pub(crate) use indices::{NumberWriter, Numbers};
pub(crate) use json::{parse_own_json, read_json, read_text, write_json};
pub(crate) use lines::LineReader;
pub use memory::counted_process_bytes;
pub(crate) use memory::{Held, note_start};
pub(crate) use records::{RecordWriter, Records, record_words};
pub(crate) use text::{loose_form, normal_form, quoted};
