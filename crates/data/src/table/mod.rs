//! Tables of numbers and categories, as people and spreadsheets save them.
//!
//! `rows` cuts a file into cells, and `layout` works out from the first rows how to do so and
//! where the header is. `survey` then counts what each column holds, `columns` decides what each
//! is for, and `scan` checks and writes every row. The `schema` is what a model must remember.

mod builder;
mod cells;
mod columns;
mod examples;
mod layout;
mod predictions;
mod rows;
mod scaling;
mod scan;
mod schema;
mod survey;
mod values;

pub use builder::TableBuilder;
pub use examples::Table;
pub use predictions::PredictionWriter;
pub use schema::Schema;
