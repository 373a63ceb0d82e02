//! A large file that is being written, of which a failure or a kill leaves nothing.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::PARTIAL_PREFIX;
use crate::platform;

/// The start of a stand-in's name.
const STAND_IN: &str = "unnamed-";

/// A file that has no name until it is whole. Where the file system cannot do that, it has a
/// hidden name. If its process is killed, the next such file in the folder removes it.
#[derive(Debug)]
pub struct UnnamedFile {
    file: File,
    folder: PathBuf,
    stand_in: Option<TempPath>,
}

impl UnnamedFile {
    /// An empty file on the disk of `folder`.
    pub fn new(folder: &Path) -> io::Result<Self> {
        remove_abandoned(folder);
        let (file, stand_in) = match platform().create_unnamed(folder) {
            Ok(file) => (file, None),
            Err(_) => {
                let (file, path) = hidden(folder, |path| File::create_new(path))?;
                (file, Some(path))
            }
        };
        // The lock tells that the writer is alive. Some file systems have none.
        let _ = file.try_lock();
        Ok(Self { file, folder: folder.into(), stand_in })
    }

    /// The file to write to.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Syncs the file and gives it its name, which replaces any other file atomically.
    pub fn commit(self, path: &Path) -> io::Result<()> {
        platform().sync_file(&self.file)?;
        let mut stand_in = match self.stand_in {
            Some(stand_in) => stand_in,
            None => hidden(&self.folder, |path| platform().name_file(&self.file, path))?.1,
        };
        fs::rename(&stand_in, path)?;
        stand_in.disable_cleanup(true);
        platform().sync_folder(&self.folder)
    }
}

fn hidden<T>(folder: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
    let prefix = format!("{PARTIAL_PREFIX}{STAND_IN}");
    Ok(tempfile::Builder::new().prefix(&prefix).make_in(folder, make)?.into_parts())
}

fn remove_abandoned(folder: &Path) {
    let prefix = format!("{PARTIAL_PREFIX}{STAND_IN}");
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let is_abandoned = entry.file_name().to_string_lossy().starts_with(&prefix)
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && File::options()
                .write(true)
                .open(entry.path())
                .is_ok_and(|own| own.try_lock().is_ok());
        if is_abandoned {
            let _ = fs::remove_file(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn only_a_committed_file_is_left_and_a_killed_writers_is_removed() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let (folder, path) = (folder.path(), folder.path().join("result"));
        fs::write(&path, "old")?;
        fs::write(folder.join(format!("{PARTIAL_PREFIX}{STAND_IN}killed")), "half")?;
        let (kept, dropped) = (UnnamedFile::new(folder)?, UnnamedFile::new(folder)?);
        kept.file().write_all(b"new")?;
        drop(dropped);
        assert_eq!(fs::read(&path)?, b"old");
        kept.commit(&path)?;
        assert_eq!((fs::read(&path)?, folder.read_dir()?.count()), (b"new".into(), 1));
        Ok(())
    }
}
