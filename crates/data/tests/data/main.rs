//! The promises of `tealight-data`, tested through its public API.

mod batching;
mod cache;
mod chat_layouts;
mod chat_masks;
mod chat_support;
mod chat_templates;
mod datasets;
mod files;
mod hold_out;
mod lines;
mod pair_layouts;
mod pairs;
mod predictions;
mod pretrained;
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
