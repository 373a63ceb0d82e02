//! The folder that an export goes to: its lock, and what it may hold.

use std::fs::{self, File, TryLockError};
use std::path::Path;

use tealight_core::{Error, ErrorKind, Parameter, Result};
use tealight_nn::{BaseIdentity, FileError, TensorFile};
use tealight_sys::{Manifest, PARTIAL_PREFIX, finish_saving, open_lock_file};

use crate::export::EXPORT_KEY;

/// The name that a run locks too.
const LOCK_FILE: &str = ".lock";

pub(super) struct Target<'a> {
    folder: &'a Path,
    lock: File,
    /// The files of an earlier export.
    old: Manifest,
    is_new: bool,
}

impl<'a> Target<'a> {
    /// `source` is the folder that the model's `parameters` were loaded from.
    pub fn open(
        folder: &'a Path,
        source: &Path,
        parameters: &[(String, Parameter)],
    ) -> Result<Self> {
        let is_source = folder
            .canonicalize()
            .is_ok_and(|own| source.canonicalize().is_ok_and(|source| source == own));
        if is_source || BaseIdentity::file_at(parameters, folder).is_some() {
            return Err(refusal(folder, "holds the model that is being exported"));
        }
        let (is_new, failed) =
            (folder.symlink_metadata().is_err(), FileError::io("create", folder));
        if !is_new && !folder.is_dir() {
            return Err(refusal(folder, "is no folder"));
        }
        fs::create_dir_all(folder).map_err(&failed)?;
        // Before the lock too, so that a folder which is refused gains no file.
        earlier_export(folder)?;
        let lock = open_lock_file(&folder.join(LOCK_FILE)).map_err(failed)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(refusal(folder, "is being written by another program"));
        }
        Ok(Self { folder, lock, old: earlier_export(folder)?, is_new })
    }

    /// Checks that these files would replace only the earlier export's.
    pub fn expect_room_for<'n>(&self, mut names: impl Iterator<Item = &'n String>) -> Result<()> {
        names.find(|name| !self.old.has_room_for(self.folder, name)).map_or(Ok(()), |name| {
            let problem = "is not as an earlier export wrote it, and would be replaced";
            Err(refusal(&self.folder.join(name), problem))
        })
    }
}

impl Drop for Target<'_> {
    /// Removes a new folder in which the export has failed.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
        if self.is_new && self.folder.read_dir().is_ok_and(|entries| entries.count() == 1) {
            let _ = fs::remove_file(self.folder.join(LOCK_FILE))
                .and_then(|()| fs::remove_dir(self.folder));
        }
    }
}

/// The files of the export in `folder`. Without one, the folder must be empty: a run or a model
/// has files that would change what `transformers` loads, even where no name clashes.
fn earlier_export(folder: &Path) -> Result<Manifest> {
    finish_saving(folder)?;
    let listed = Manifest::read(folder)?.unwrap_or_default();
    let is_exported = |name: &String| {
        name.ends_with(".safetensors")
            && TensorFile::open(&folder.join(name))
                .is_ok_and(|file| file.metadata(EXPORT_KEY).is_some())
    };
    if listed.files.keys().any(is_exported) {
        return Ok(listed);
    }
    let entries = folder.read_dir().map_err(FileError::io("read", folder))?;
    let mut names = entries.flatten().map(|entry| entry.file_name().display().to_string());
    match names.find(|name| name != LOCK_FILE && !name.starts_with(PARTIAL_PREFIX)) {
        Some(name) => Err(refusal(folder, &format!("holds {name}, and no earlier export"))),
        None => Ok(listed),
    }
}

fn refusal(path: &Path, problem: &str) -> Error {
    ErrorKind::File.error(format!("{} {problem}. Export to a new folder", path.display()))
}
