//! Rows with named columns, from CSV, TSV, JSON Lines, a JSON array or Parquet.

pub(crate) mod csv;
pub(crate) mod json;
mod kind;
mod label;
mod row;
mod text_columns;
mod text_rows;
mod walk;

pub(crate) use kind::RowKind;
pub(crate) use label::{label, label_key, sort_labels};
pub(crate) use row::Row;
pub(crate) use text_columns::{find_text_columns, text_column_names};
pub use text_rows::{TextRow, TextRows};
pub(crate) use walk::Columns;
