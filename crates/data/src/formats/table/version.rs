//! The versions of the rules by which a table is read.

use serde::{Deserialize, Serialize};

use super::cells::{grouped_number, is_error, is_missing, plain_number};

/// A schema's `format`. A model's files are read by the rules that it was trained under, so the
/// rules of a version never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Version {
    /// One decimal mark for a file and no thousands separators. A missing value is a bad row, and
    /// any other row and any named column is data.
    #[serde(rename = "tealight-table-1")]
    One,
    #[default]
    #[serde(rename = "tealight-table-2")]
    Two,
}

impl Version {
    pub fn is_missing(self, cell: &str) -> bool {
        is_missing(cell) || (self == Self::Two && is_error(cell))
    }

    pub fn number(self, cell: &str, decimal_comma: bool) -> Option<f64> {
        let plain = plain_number(cell, decimal_comma);
        plain.or_else(|| (self == Self::Two).then(|| grouped_number(cell, decimal_comma))?)
    }

    /// The cell's value by whichever decimal mark gives one.
    pub fn any_number(self, cell: &str) -> Option<f64> {
        self.number(cell, false).or_else(|| self.number(cell, true))
    }
}
