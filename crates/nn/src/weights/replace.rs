//! Writing a file so that a crash leaves the old one or the new one.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use tealight_core::Result;

use super::FileError;

/// How the name of a file starts while it is being written.
pub const PARTIAL_PREFIX: &str = ".tealight-partial-";

/// Has `write` fill a new file, syncs it, and only then gives it its name.
pub fn replace_file(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let failed = FileError::io("write", path);
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder).map_err(&failed)?;
    // Created as any other file is: a temporary file would be readable by its owner alone.
    let partial = tempfile::Builder::new()
        .prefix(PARTIAL_PREFIX)
        .make_in(folder, |path| File::create_new(path));
    let mut partial = partial.map_err(&failed)?;
    write(partial.as_file_mut())?;
    partial.as_file().sync_all().map_err(&failed)?;
    partial.persist(path).map_err(|error| failed(error.error))?;
    sync_folder(folder).map_err(failed)
}

/// Makes the new name last through a power cut, on the systems that can.
fn sync_folder(folder: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => {
            Ok(())
        }
        result => result,
    }
}
