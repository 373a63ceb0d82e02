//! The pictures to predict for.

use std::path::PathBuf;

use tealight_sys::warn;

use super::folder::{self, holds_picture};
use super::table::TableColumns;
use crate::io::InputFile;
use crate::{DataError, Files, Result};

/// Streams the paths of pictures without labels: a picture itself, all those under a folder, or
/// those that a table or a list names. [`ImageProcessor::read`](crate::ImageProcessor::read) reads one.
#[derive(Clone, Debug)]
#[must_use]
pub struct ImagePaths {
    files: Files,
    columns: TableColumns,
    skip_bad_rows: bool,
}

impl ImagePaths {
    /// Paths in a table or a list are relative to it.
    pub fn new(files: impl Into<Files>) -> Self {
        Self { files: files.into(), columns: TableColumns::default(), skip_bad_rows: false }
    }

    /// A table's column of paths. Default: the one that names pictures.
    pub fn image_column<'a>(mut self, name: impl Into<Option<&'a str>>) -> Self {
        self.columns.image = name.into().map(String::from);
        self
    }

    /// Whether a table's bad rows are skipped with a warning. Default: `false`.
    pub fn skip_bad_rows(self, skip_bad_rows: bool) -> Self {
        Self { skip_bad_rows, ..self }
    }

    /// Calls `receive` with each path, in order.
    pub fn read<E: From<DataError>>(
        &self,
        mut receive: impl FnMut(PathBuf) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut failure = None;
        let outcome = self.files.inputs.iter().try_for_each(|input| {
            let mut count = 0;
            self.read_one(input, &mut |path| {
                (count, failure) = (count + 1, receive(path).err());
                failure.as_ref().map_or(Ok(()), |_| Err(DataError::custom("stopped")))
            })?;
            let none = || DataError::bad_file(&input.path, "there are no pictures in it");
            (count > 0).then_some(()).ok_or_else(none)
        });
        failure.map_or(outcome.map_err(E::from), Err)
    }

    fn read_one(
        &self,
        input: &InputFile,
        receive: &mut dyn FnMut(PathBuf) -> Result<()>,
    ) -> Result<()> {
        let path = &input.path;
        if path.is_dir() {
            return folder::walk(path, receive).map(drop);
        } else if holds_picture(path) {
            return receive(path.clone());
        }
        let outcome = self.columns.walk(input, false, &mut |line, row| match row {
            Ok(row) => receive(row.path),
            Err(problem) if self.skip_bad_rows => {
                warn(format_args!("skipped {}, line {line}: {problem}", path.display()));
                Ok(())
            }
            Err(problem) => Err(DataError::BadRow { path: path.clone(), line, problem }),
        });
        outcome.map(drop)
    }
}
