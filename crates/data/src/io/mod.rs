//! Reads the user's files as lines of text, and keeps what a scan produces on disk.

mod blob;
mod cache;
mod counter;
mod csv_cell;
mod encoding;
mod files;
mod indices;
mod json;
mod json_stream;
mod kept_file;
mod lines;
mod memory;
mod parquet;
mod records;
mod text;

pub(crate) use blob::{Blob, BlobWriter};
pub(crate) use cache::Cache;
pub(crate) use counter::{KeyCounter, KeyCounts};
pub(crate) use csv_cell::as_text;
pub use csv_cell::csv_cell;
pub use files::Files;
pub(crate) use files::InputFile;
pub(crate) use indices::{IndexWriter, Indices};
pub(crate) use json::{parse_versioned_json, read_json, read_text, stream_json, write_json};
pub(crate) use json_stream::{ParseState, TextBytes};
pub(crate) use kept_file::KeptFile;
pub(crate) use lines::LineReader;
pub use memory::counted_process_bytes;
pub(crate) use memory::{MemoryCharge, record_baseline};
pub(crate) use parquet::{is_parquet, walk_parquet};
pub(crate) use records::{RecordWriter, Records, record_words};
pub(crate) use text::{UNSPACED, folded, normal_form, quoted};
