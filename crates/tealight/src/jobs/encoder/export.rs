//! A run's model, without its checkpoints, logs and adapters.

use std::fs::{self, TryLockError};
use std::path::Path;

use tealight_sys::{
    Manifest, PARTIAL_PREFIX, Staging, WEIGHTS_FILE, finish_saving, open_lock_file,
};

use crate::jobs::finished::expect_finished;
use crate::jobs::kind::{CONFIG_FILE, run_of_adapter};
use crate::jobs::source::ADAPTER_FOLDER;
use crate::{Error, ErrorKind, FileError, Result};

/// An empty file, by which a later export recognises a folder that it may replace.
const MARK_FILE: &str = ".tealight-export";
/// The name that a run locks too.
const LOCK_FILE: &str = ".lock";

/// Writes the model of an encoder's run, with any adapters merged, as a folder that holds nothing
/// else. `folder` must be new or empty, or hold an earlier export.
pub fn export_encoder(run: impl AsRef<Path>, folder: impl AsRef<Path>) -> Result<()> {
    let (run, folder) = (&run_of_adapter(run.as_ref()), folder.as_ref());
    let names = model_files(run)?;
    if folder.canonicalize().ok() == run.canonicalize().ok() {
        return Err(refusal(folder, "holds the model that is being exported"));
    }
    let failed = FileError::io("write", folder);
    fs::create_dir_all(folder).map_err(&failed)?;
    // Before the lock, so that a folder which is refused gains no file.
    expect_room(folder, &names)?;
    let lock = open_lock_file(&folder.join(LOCK_FILE)).map_err(&failed)?;
    if let Err(TryLockError::WouldBlock) = lock.try_lock() {
        return Err(refusal(folder, "is being written by another program"));
    }
    let staging = Staging::new(folder).map_err(&failed)?;
    for name in &names {
        let (from, to) = (run.join(name), staging.path().join(name));
        to.parent().map_or(Ok(()), fs::create_dir_all).map_err(&failed)?;
        fs::copy(&from, to).map_err(FileError::io("copy", &from))?;
    }
    fs::write(staging.path().join(MARK_FILE), "").map_err(&failed)?;
    let manifest = staging.manifest().map_err(&failed)?;
    staging.commit(&manifest).map_err(failed)
}

/// A run saves its model with the adapters merged already.
fn model_files(run: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    if run.is_dir() {
        expect_finished(run, false)?;
        names.extend(Manifest::read(run)?.unwrap_or_default().files.into_keys());
    }
    names.retain(|name| !Path::new(name).starts_with(ADAPTER_FOLDER));
    match [CONFIG_FILE, WEIGHTS_FILE].iter().all(|needed| names.iter().any(|name| name == needed)) {
        true => Ok(names),
        false => Err(ErrorKind::File.error(format!(
            "{} is no run of tealight's, so it has nothing to merge. Other programs open it as it is",
            run.display()
        ))),
    }
}

fn expect_room(folder: &Path, names: &[String]) -> Result<()> {
    finish_saving(folder)?;
    let old = Manifest::read(folder)?.unwrap_or_default();
    if old.files.contains_key(MARK_FILE) {
        return names.iter().find(|name| !old.has_room_for(folder, name)).map_or(Ok(()), |name| {
            Err(refusal(
                &folder.join(name),
                "is not as an earlier export wrote it, and would be replaced",
            ))
        });
    }
    let entries = folder.read_dir().map_err(FileError::io("read", folder))?;
    let mut found = entries.flatten().map(|entry| entry.file_name().display().to_string());
    found
        .find(|name| name != LOCK_FILE && !name.starts_with(PARTIAL_PREFIX))
        .map_or(Ok(()), |name| {
            Err(refusal(folder, &format!("holds {name}, and no earlier export")))
        })
}

fn refusal(path: &Path, problem: &str) -> Error {
    ErrorKind::File.error(format!("{} {problem}. Export to a new folder", path.display()))
}
