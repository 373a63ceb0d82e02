//! Tables of numbers and categories, as people and spreadsheets save them.
//!
//! `rows` cuts a file into cells. From the first rows, `sample` finds the separator and `header`
//! the names, which make the file's `layout`. `survey` then counts what each column holds, and
//! `draft` decides what each is for. The `writer` checks and writes every row, and `review` looks
//! at what was learnt. The `schema` is what a model must remember, and `binding` finds its columns
//! in any file.

mod binding;
mod builder;
mod cells;
mod decimal_mark;
mod doubt;
mod draft;
mod examples;
mod header;
mod identifiers;
mod layout;
mod predictions;
mod review;
mod rows;
mod sample;
mod scan;
mod schema;
mod statistics;
mod summary;
mod survey;
mod totals;
mod values;
mod version;
mod words;
mod writer;

pub use builder::TableBuilder;
pub use examples::Table;
pub use predictions::PredictionWriter;
pub use schema::Schema;
