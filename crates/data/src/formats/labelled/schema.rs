//! How a file's rows become examples.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::DataError;

/// What a text is labelled with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LabelType {
    /// One class. The target is its id.
    Class,
    /// Any number of labels. The target has 0 or 1 for each.
    Several,
    /// A number, which is the target.
    Number,
}

impl FromStr for LabelType {
    type Err = DataError;

    fn from_str(text: &str) -> Result<Self, DataError> {
        match text {
            "class" => Ok(Self::Class),
            "several" => Ok(Self::Several),
            "number" => Ok(Self::Number),
            _ => Err(DataError::bad_option("label type", "give class, several or number")),
        }
    }
}

/// The columns and labels of [`LabelledTexts`](crate::LabelledTexts).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TextSchema {
    /// One column, or two for a pair of texts.
    pub text_columns: Vec<String>,
    /// One column, or one of 0 and 1 for each label.
    pub label_columns: Vec<String>,
    /// What the labels are.
    pub label_type: LabelType,
    /// What stands between several labels in one cell.
    pub separator: Option<String>,
    /// The labels in the order of their ids. For a number, its column's name.
    pub labels: Vec<String>,
}
