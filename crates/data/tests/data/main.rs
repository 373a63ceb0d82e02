//! The promises of `tealight-data`, tested through its public API.

mod batching;
mod cache;
mod datasets;
mod files;
mod support;
mod text;
mod tokenizer;
