use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;

use tealight_core::Result;
use tealight_nn::{FileError, replace_file};
use tealight_sys::warn;

use super::{Callback, Run};
use crate::{Epoch, Metrics, expect_replaceable};

const HEADINGS: [&str; 3] = ["epoch", "steps", "learning_rate"];

/// Keeps a CSV file with one row for each epoch: its steps, learning rate and metrics.
///
/// The file is rewritten from the run's history, so a resumed run neither repeats nor misses a row.
/// A failure to write is a warning.
#[derive(Debug)]
#[must_use]
pub struct CsvLog {
    path: PathBuf,
}

impl CsvLog {
    /// Writes to `path`. An existing file is refused unless it is such a log.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into() }
    }

    fn write(&self, run: &Run<'_>) {
        let write = |file: &mut File| {
            let written = write_rows(run.history().epochs(), file).map_err(io::Error::from);
            written.map_err(FileError::io("write", &self.path))
        };
        if run.is_first_worker()
            && let Err(error) = expect_replaceable(&self.path, is_log)
                .and_then(|()| replace_file(&self.path, write))
        {
            warn(format_args!("{error}. The run is not affected"));
        }
    }
}

impl Callback for CsvLog {
    fn at_start(&mut self, run: &mut Run<'_>) -> Result<()> {
        if run.is_first_worker() { expect_replaceable(&self.path, is_log) } else { Ok(()) }
    }

    fn after_epoch(&mut self, run: &mut Run<'_>) -> Result<()> {
        self.write(run);
        Ok(())
    }

    /// Clears an earlier run's rows if this run made steps but finished no epoch.
    fn at_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        if run.history().epochs().is_empty() && (run.history().steps() > 0 || !self.path.exists()) {
            self.write(run);
        }
        Ok(())
    }
}

/// Whether a file has this log's headings, and nothing but numbers below them.
fn is_log(mut file: File) -> io::Result<bool> {
    let (expected, mut start) = (HEADINGS.join(","), String::new());
    (&file).take(expected.len() as u64).read_to_string(&mut start)?;
    if start != expected {
        return Ok(false);
    }
    file.rewind()?;
    let mut reader = csv::Reader::from_reader(file);
    let is_metric = |name: &str| name.starts_with("training_") || name.starts_with("validation_");
    let is_number = |cell: &str| cell.is_empty() || cell.parse::<f64>().is_ok();
    Ok(reader.headers()?.iter().skip(HEADINGS.len()).all(is_metric)
        && reader.records().all(|row| row.is_ok_and(|row| row.iter().all(is_number))))
}

fn write_rows(epochs: &[Epoch], out: impl Write) -> csv::Result<()> {
    let names = |part: fn(&Epoch) -> Option<&Metrics>| {
        let latest = epochs.iter().rev().find_map(part);
        Vec::from_iter(latest.into_iter().flat_map(Metrics::iter).map(|(name, _)| name))
    };
    let (training, validation) = (names(|epoch| Some(epoch.training())), names(Epoch::validation));
    let mut out = csv::Writer::from_writer(out);
    // The prefixes also keep a spreadsheet from taking a metric's name for a formula.
    let headings = HEADINGS.map(String::from).into_iter();
    let headings = headings.chain(training.iter().map(|name| format!("training_{name}")));
    out.write_record(headings.chain(validation.iter().map(|name| format!("validation_{name}"))))?;

    for (number, epoch) in (1..).zip(epochs) {
        let mut values =
            [f64::from(number), epoch.steps() as f64, epoch.learning_rate()].map(Some).to_vec();
        values.extend(training.iter().map(|name| epoch.training().get(name)));
        values.extend(validation.iter().map(|name| epoch.validation()?.get(name)));
        let cell = |value: Option<f64>| value.map(|value| value.to_string()).unwrap_or_default();
        out.write_record(values.into_iter().map(cell))?;
    }
    Ok(out.flush()?)
}
