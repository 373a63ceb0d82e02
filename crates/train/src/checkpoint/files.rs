//! The files in a run's `checkpoints` folder: naming, listing and removing them.

use std::fs;
use std::path::{Path, PathBuf};

use tealight_core::Result;
use tealight_nn::{FileError, TensorFile};
use tealight_sys::warn;

use super::{CHECKPOINTS_FOLDER, format};
use crate::TrainError;

const DAMAGED: &str = "damaged";

pub(super) fn path(root: &Path, step: usize) -> PathBuf {
    root.join(CHECKPOINTS_FOLDER).join(name(step))
}

fn name(step: usize) -> String {
    format!("step-{step:010}.safetensors")
}

/// `None` unless the name is exactly a checkpoint's, so that a user's renamed copies are ignored.
fn step_of(name: &str) -> Option<usize> {
    let step = name.strip_prefix("step-")?.strip_suffix(".safetensors")?.parse().ok()?;
    (self::name(step) == name).then_some(step)
}

/// The steps of the checkpoints in a run's folder, the oldest first.
pub(super) fn steps(root: &Path) -> Result<Vec<usize>> {
    let names = names(&root.join(CHECKPOINTS_FOLDER))?;
    let mut steps = Vec::from_iter(names.iter().filter_map(|name| step_of(name)));
    steps.sort();
    Ok(steps)
}

/// The checkpoints in a run's folder, the oldest first.
pub fn checkpoint_files(root: &Path) -> Result<Vec<PathBuf>> {
    Ok(steps(root)?.into_iter().map(|step| path(root, step)).collect())
}

/// The damaged checkpoints that [`set_aside`] has renamed.
pub(super) fn damaged(root: &Path) -> Result<Vec<PathBuf>> {
    let inner = root.join(CHECKPOINTS_FOLDER);
    let is_damaged = |name: &String| {
        let original = name.trim_end_matches(&format!(".{DAMAGED}"));
        original != name && step_of(original).is_some()
    };
    Ok(names(&inner)?.into_iter().filter(is_damaged).map(|name| inner.join(name)).collect())
}

pub(super) fn names(folder: &Path) -> Result<Vec<String>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let (failed, mut names) = (FileError::io("read", folder), Vec::new());
    for entry in fs::read_dir(folder).map_err(&failed)? {
        names.extend(entry.map_err(&failed)?.file_name().into_string());
    }
    Ok(names)
}

/// Refuses a valid weights file that is named like a checkpoint but is not one.
pub(super) fn expect_no_other_weights(path: &Path) -> Result<()> {
    let is_other = |file| !format::is_checkpoint(&file) && file.metadata("checksum").is_none();
    match TensorFile::open(path).is_ok_and(is_other) {
        true => Err(TrainError::ForeignFile { path: path.into() }.into()),
        false => Ok(()),
    }
}

pub(super) fn is_checkpoint(path: &Path) -> bool {
    TensorFile::open(path).is_ok_and(|file| format::is_checkpoint(&file))
}

/// Renames a file so that it never counts as a checkpoint.
pub(super) fn set_aside(path: &Path) -> Result<()> {
    let mut aside = path.with_added_extension(DAMAGED);
    while aside.exists() {
        aside.add_extension(DAMAGED);
    }
    fs::rename(path, aside).map_err(FileError::io("rename", path))
}

/// Removes a checkpoint. An unrecognisable file may be the user's, so it is only renamed.
pub(super) fn discard(path: &Path) -> Result<()> {
    if is_checkpoint(path) {
        return remove(path);
    }
    warn(format_args!("{} is not a valid checkpoint. It is renamed to .{DAMAGED}", path.display()));
    set_aside(path)
}

pub(super) fn remove(path: &Path) -> Result<()> {
    fs::remove_file(path).map_err(FileError::io("remove", path))
}
