//! Keeps what a scan finds on disk, and reads it back in pieces.

mod blob;
mod cache;
mod numbers;
mod records;
mod tally;

pub(crate) use blob::{Blob, Spool};
pub(crate) use cache::Cache;
pub(crate) use numbers::{NumberWriter, Numbers};
pub(crate) use records::{RecordWriter, Records};
pub(crate) use tally::{Tallied, Tally};
