//! Tables of numbers and categories, as people and spreadsheets save them.
//!
//! `rows` splits a file into cells. From the first rows, `sniffer` detects the delimiter and
//! `header` the column names, which make the file's `layout`. `profile` collects column statistics,
//! and `inference` derives a `schema` from them. `writer` validates and stores every row. The
//! schema is saved with a model, and `column_map` finds its columns in any later file.

mod ambiguous_header;
mod builder;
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
