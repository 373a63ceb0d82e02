//! The `tealight` command, run as a user runs it, on tiny models.

mod bad_input;
mod base_files;
mod classify;
mod embed_and_qa;
mod images;
#[cfg(feature = "mpi")]
mod mpi;
mod predict;
mod support;
mod tag;
mod train;
