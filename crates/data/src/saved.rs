//! The small JSON files that go with a saved model.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{DataError, Result};

/// Replaces the file at `path` in one step, so that a crash leaves the old one or the new one.
pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut json = serde_json::to_vec_pretty(value)?;
        json.push(b'\n');
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        // Created as any other file is: a temporary file would be readable by its owner alone.
        let mut file = tempfile::Builder::new()
            .make_in(folder.unwrap_or(Path::new(".")), |path| fs::File::create_new(path))?;
        file.write_all(&json)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(|cause| DataError::io("write", path, cause))
}

/// Reads a file that should hold `what`, such as "a word tokenizer".
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path, what: &str) -> Result<T> {
    let json = fs::read(path).map_err(|cause| DataError::io("read", path, cause))?;
    serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&json)).map_err(
        |cause| {
            let problem =
                format!("this is not {what} that this version of tealight reads: {cause}");
            DataError::bad_file(path, problem)
        },
    )
}
