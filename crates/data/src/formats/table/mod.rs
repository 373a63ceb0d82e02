//! Tables of numbers and categories, as people and spreadsheets save them.
//!
//! `rows` cuts a file into cells. From the first rows, `sample` finds the separator and `header`
//! the names, which make the file's `layout`. `survey` then counts what each column holds, and
//! `draft` decides what each is for. The `writer` checks and writes every row, and `review` looks
//! at what was learnt. The `schema` is what a model must remember, and `binding` finds its columns
//! in any file.

mod ambiguous_header;
mod builder;
mod cardinality;
mod categories;
mod cells;
mod column_map;
mod decimal_mark;
mod examples;
mod header;
mod identifiers;
mod inference;
mod layout;
mod predictions;
mod profile;
mod rows;
mod scan;
mod schema;
mod sniffer;
mod statistics;
mod summary;
mod totals;
mod values;
mod version;
mod writer;

pub use builder::TableBuilder;
pub use examples::Table;
pub use predictions::PredictionWriter;
pub use schema::Schema;
