//! A model's answers as CSV.

use std::io::{self, Write};
use std::path::Path;

use super::Table;
use crate::io::as_text;
use crate::{DataError, Result};

/// Writes one CSV row for each row of a table, from [`Table::prediction_writer`].
///
/// The columns are the row's `line` in its file, the prediction and, for classes, its
/// `probability`. Text that a spreadsheet would run as a formula gets an apostrophe before it.
#[derive(Debug)]
pub struct PredictionWriter<'a, W: Write> {
    table: &'a Table,
    output: csv::Writer<W>,
    written: usize,
}

impl<'a, W: Write> PredictionWriter<'a, W> {
    pub(super) fn new(table: &'a Table, output: W) -> Result<Self> {
        let mut output = csv::Writer::from_writer(output);
        let name = as_text(table.schema().label_name().unwrap_or("prediction"));
        let probability = table.schema().classes().map(|_| "probability");
        output.write_record(["line", &name].into_iter().chain(probability)).map_err(failed)?;
        Ok(Self { table, output, written: 0 })
    }

    /// Writes the next row, given the probability of each class, or the one number of a
    /// regression. For two classes, the probability of the second is enough.
    pub fn write(&mut self, outputs: &[f32]) -> Result<()> {
        if self.written == self.table.scan.records.len() {
            return Err(self.miscounted("more"));
        }
        let mut cells = vec![self.table.line(self.written)?.to_string()];
        match (self.table.schema().classes(), outputs) {
            (None, [value]) => cells.push(value.to_string()),
            (Some(classes @ [_, _]), &[second]) => {
                cells.extend(likeliest(classes, &[1.0 - second, second])?)
            }
            (Some(classes), _) if classes.len() == outputs.len() => {
                cells.extend(likeliest(classes, outputs)?)
            }
            (classes, _) => {
                let (found, expected) = (outputs.len(), classes.map_or(1, <[_]>::len));
                return Err(DataError::shape(format!(
                    "a prediction has {found} values, but needs {expected}"
                )));
            }
        }
        self.written += 1;
        self.output.write_record(cells).map_err(failed)
    }

    /// Flushes the output, and checks that every row had its prediction.
    pub fn finish(mut self) -> Result<()> {
        self.output.flush().map_err(|cause| failed(cause.into()))?;
        if self.written < self.table.scan.records.len() {
            return Err(self.miscounted("fewer"));
        }
        Ok(())
    }

    fn miscounted(&self, how: &str) -> DataError {
        let rows = self.table.scan.records.len();
        DataError::shape(format!("there are {how} predictions than the table's {rows} rows"))
    }
}

/// The likeliest class, and its probability.
fn likeliest(classes: &[String], probabilities: &[f32]) -> Result<[String; 2]> {
    let mut best = ("", -1.0);
    for (class, &probability) in classes.iter().zip(probabilities) {
        if !(0.0..=1.0).contains(&probability) {
            return Err(DataError::shape(format!(
                "{probability} is not a probability. Apply a softmax or a sigmoid first"
            )));
        }
        if probability > best.1 {
            best = (class, probability);
        }
    }
    Ok([as_text(best.0), format!("{:.4}", best.1)])
}

/// Keeps the system's own error, so that a caller can forgive a closed pipe.
fn failed(error: csv::Error) -> DataError {
    let cause = match error.into_kind() {
        csv::ErrorKind::Io(cause) => cause,
        other => io::Error::other(format!("{other:?}")),
    };
    DataError::io("write", Path::new("the predictions"), cause)
}
