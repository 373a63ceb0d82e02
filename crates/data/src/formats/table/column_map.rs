//! Finds a schema's columns in a file.

use super::layout::Layout;
use super::schema::{Feature, Schema};
use crate::{DataError, Result};

/// The labels' column in a file of their own.
pub(super) fn target_column(layout: &Layout, wanted: Option<&str>) -> Result<usize> {
    match (layout.width, wanted) {
        (1, _) => Ok(0),
        (_, Some(name)) => layout.find(name),
        (width, None) => {
            let problem =
                format!("this has {width} columns. Say which is the label (--label-column)");
            Err(DataError::bad_file(layout.path(), problem))
        }
    }
}

/// Where a schema's columns are in one file.
pub(super) struct ColumnMap {
    pub features: Vec<usize>,
    label: Option<usize>,
}

impl ColumnMap {
    /// Matches columns by name if the schema and the file both have names, else by position.
    pub fn new(schema: &Schema, layout: &Layout) -> Result<Self> {
        let label = schema.label.as_ref().and_then(|label| label.column);
        let is_unmoved = |feature: &Feature| {
            feature.column < layout.width && layout.name(feature.column) == feature.name.as_deref()
        };
        let names: Option<Vec<&str>> =
            schema.features.iter().map(|it| it.name.as_deref()).collect();
        let columns = schema.features.iter().map(|feature| feature.column);
        match names.filter(|_| layout.names.is_some()) {
            Some(names) => {
                // Names that repeat can be told apart only if their positions are unchanged.
                let features = match schema.features.iter().all(is_unmoved) {
                    true => columns.collect(),
                    false => {
                        names.iter().map(|name| layout.find_named(name)).collect::<Result<_>>()?
                    }
                };
                let label = match schema.label_name() {
                    Some(name) if label.and_then(|at| layout.name(at)) == Some(name) => label,
                    Some(name) => layout.find_named(name).ok(),
                    None => label.filter(|&at| at < layout.width && layout.width == schema.columns),
                };
                Ok(Self { features, label })
            }
            None if layout.width == schema.columns => {
                Ok(Self { features: columns.collect(), label })
            }
            // Either the last cells are missing values, or the label is not there.
            None if schema.imputes()
                && layout.cells >= schema.columns
                && layout.width < schema.columns
                && schema.features.iter().any(|feature| feature.column >= layout.width) =>
            {
                let problem = "its last column is empty, so it is unclear which column is which. \
                               Add a header, or write NA in that column";
                Err(DataError::bad_file(layout.path(), problem))
            }
            None if label.is_some() && layout.width + 1 == schema.columns => {
                let without_label = |column| column - usize::from(label < Some(column));
                Ok(Self { features: columns.map(without_label).collect(), label: None })
            }
            None if layout.width == schema.features.len() => {
                Ok(Self { features: (0..layout.width).collect(), label: None })
            }
            None => {
                let (found, expected) = (layout.width, schema.columns);
                let problem = format!(
                    "found {found} columns, but the training table had {expected}. \
                     Give the same columns in the same order; the label may be left out"
                );
                Err(DataError::bad_file(layout.path(), problem))
            }
        }
    }

    pub fn label(&self, layout: &Layout) -> Result<usize> {
        self.label.ok_or_else(|| {
            let problem = "the label's column is missing. Add it, or give the labels in a file \
                           of their own; to predict, read the table as unlabelled";
            DataError::bad_file(layout.path(), problem)
        })
    }
}
