//! Telling the files that tealight wrote from the user's, by their content.

use std::fs::File;
use std::io;
use std::path::Path;

use tealight_core::{Error, Result};
use tealight_nn::TensorFile;

use crate::TrainError;

/// Refuses a file at `path` unless it is empty or `is_ours`. A folder or a device is never replaced.
pub fn expect_replaceable(
    path: &Path,
    is_ours: impl FnOnce(File) -> io::Result<bool>,
) -> Result<()> {
    let has_content = path.metadata().is_ok_and(|found| found.is_file() && found.len() > 0);
    match has_content && !File::open(path).and_then(is_ours).unwrap_or(false) {
        true => Err(TrainError::ForeignFile { path: path.into() }.into()),
        false => Ok(()),
    }
}

/// The error for a run that would replace one of its inputs.
pub fn output_is_input(path: &Path) -> Error {
    TrainError::OutputIsInput { path: path.into() }.into()
}

/// Whether these are weights that tealight saved.
pub(crate) fn is_saved_model(path: &Path) -> bool {
    TensorFile::open(path).is_ok_and(|file| file.metadata("tealight_model").is_some())
}
