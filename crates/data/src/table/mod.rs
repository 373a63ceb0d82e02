//! Tables of numbers and categories, as people and spreadsheets save them.
//!
//! `rows` cuts a file into cells. From the first rows, `sample` finds the separator and `header`
//! the names, which make the file's `layout`. `survey` then counts what each column holds,
//! `columns` decides what each is for, and `scan` checks and writes every row. The `schema` is
//! what a model must remember.

mod builder;
mod cells;
mod columns;
mod examples;
mod header;
mod layout;
mod predictions;
mod rows;
mod sample;
mod scaling;
mod scan;
mod schema;
mod survey;
mod values;

pub use builder::TableBuilder;
pub use examples::Table;
pub use predictions::PredictionWriter;
pub use schema::Schema;
