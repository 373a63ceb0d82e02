//! The promises of `tealight-data`, tested through its public API.

mod batching;
mod cache;
mod datasets;
mod files;
mod hold_out;
mod lines;
mod pair_layouts;
mod pairs;
mod predictions;
mod squad;
mod subwords;
mod support;
mod table_columns;
mod table_formats;
mod table_missing;
mod table_numbers;
mod table_rows;
mod table_versions;
mod text;
mod tokenizer;
mod windows;
