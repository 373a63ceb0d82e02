//! A run's folder: its lock, and which checkpoints are written, kept and removed.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Instant;

use tealight_core::{Error, ErrorKind, Parameter, Result};
use tealight_nn::{FileError, TensorFile};
use tealight_sys::{Manifest, PARTIAL_PREFIX, finish_saving, open_lock_file, warn};

use super::files::{self, checkpoint_files};
use super::format::{self, MODEL_PREFIX};
use super::{CHECKPOINTS_FOLDER, Checkpoints, ExtraFiles, LOCK_FILE, MODEL_FILE, ModelFiles};
use crate::TrainError;
use crate::ownership::is_saved_model;

const REGULAR_KEY: &str = "regular_steps";

pub(crate) struct Folder {
    options: Checkpoints,
    /// The system releases the lock when the process ends, even after a crash.
    lock: File,
    /// Whether the results here are still those of a run that this one replaces.
    holds_old_run: bool,
    /// The steps of the latest regular checkpoints: those after an epoch or `every` so many steps.
    /// Only these are averaged, because a signal's or the timer's depend on chance.
    regular_steps: Vec<usize>,
    last_attempt: Instant,
}

impl Folder {
    /// Locks the folder, and opens the checkpoint to resume from, if there is one.
    pub fn open(options: &Checkpoints) -> Result<(Self, Option<(PathBuf, TensorFile)>)> {
        let counts = [
            ("the number of checkpoints kept", Some(options.keep)),
            ("the number of checkpoints averaged", Some(options.averaged)),
            ("the number of steps between checkpoints", options.every_steps),
        ];
        if let Some((setting, _)) = counts.into_iter().find(|(_, count)| *count == Some(0)) {
            return Err(Error::setting(setting, 0, "at least 1"));
        }
        let (root, inner) = (&options.folder, options.folder.join(CHECKPOINTS_FOLDER));
        fs::create_dir_all(&inner).map_err(FileError::io("create", &inner))?;
        let mut folder = Self {
            options: options.clone(),
            lock: lock(root)?,
            holds_old_run: false,
            regular_steps: Vec::new(),
            last_attempt: Instant::now(),
        };
        [root, &inner].into_iter().try_for_each(|own| remove_partial_files(own))?;
        finish_saving(root)?;
        checkpoint_files(root)?.iter().try_for_each(|path| files::expect_no_other_weights(path))?;

        if let Some(newest) = options.resumes.then(|| folder.newest_good()).transpose()?.flatten() {
            folder.restore_regular_steps(&newest.1)?;
            return Ok((folder, Some(newest)));
        }
        let has_checkpoints = !(files::steps(root)?.is_empty() && files::damaged(root)?.is_empty());
        let model = root.join(MODEL_FILE);
        let is_listed = Manifest::read(root)?.is_some_and(|own| own.files.contains_key(MODEL_FILE));
        if model.exists() && !is_listed && !is_saved_model(&model) {
            return Err(TrainError::ForeignFile { path: model }.into());
        }
        folder.holds_old_run = has_checkpoints || model.exists();
        let found = if has_checkpoints { "damaged checkpoints" } else { "a saved model" };
        match (folder.holds_old_run && !options.overwrites, options.resumes) {
            (false, _) => Ok((folder, None)),
            (true, false) => Err(TrainError::FolderHasResults { folder: root.clone() }.into()),
            (true, true) => Err(TrainError::NothingToResume { folder: root.clone(), found }.into()),
        }
    }

    pub fn root(&self) -> &Path {
        &self.options.folder
    }

    pub fn model_files<'a, 'c>(
        &'a self,
        parameters: Vec<(String, Parameter)>,
        extra_files: Option<&'a mut ExtraFiles<'c>>,
    ) -> Result<ModelFiles<'a, 'c>> {
        let (folder, holds_old_run) = (self.root(), self.holds_old_run);
        let has_checkpoints = checkpoint_files(folder)?.iter().any(|own| files::is_checkpoint(own));
        Ok(ModelFiles { folder, has_checkpoints, holds_old_run, parameters, extra_files })
    }

    pub fn holds_old_run(&self) -> bool {
        self.holds_old_run
    }

    /// Removes the checkpoints of the run that this one replaces. Its model stays until the new
    /// one takes its place.
    pub fn forget_old_run(&mut self) -> Result<()> {
        if self.holds_old_run {
            let damaged = files::damaged(self.root())?;
            let mut own = damaged.iter().filter(|path| files::is_checkpoint(path));
            own.try_for_each(|path| files::remove(path))?;
            checkpoint_files(self.root())?.iter().try_for_each(|path| files::discard(path))?;
            self.holds_old_run = false;
        }
        Ok(())
    }

    /// Returns whether a checkpoint is due.
    pub fn end_step(&mut self, steps: usize) -> bool {
        if self.options.is_due_after(steps) {
            self.mark_as_regular(steps);
            return true;
        }
        self.last_attempt.elapsed() > Checkpoints::MAX_INTERVAL
    }

    pub fn mark_as_regular(&mut self, steps: usize) {
        self.regular_steps.retain(|&earlier| earlier < steps);
        self.regular_steps.push(steps);
        self.regular_steps.drain(..self.regular_steps.len().saturating_sub(self.options.kept()));
    }

    /// Calls `write` to write the checkpoint for `steps`, and only then removes older ones.
    pub fn save(
        &mut self,
        steps: usize,
        write: impl FnOnce(&Path, &BTreeMap<String, String>) -> Result<()>,
    ) -> Result<PathBuf> {
        self.forget_old_run()?;
        let path = files::path(self.root(), steps);
        if path.is_file() && !files::is_checkpoint(&path) {
            files::discard(&path)?;
        }
        let mut texts = self.options.attachments.clone();
        texts.insert(REGULAR_KEY.into(), serde_json::json!(self.regular_steps).to_string());
        let written = write(&path, &texts);
        self.last_attempt = Instant::now();
        if let Err(error) = written {
            let fallback = match checkpoint_files(self.root())?.pop() {
                Some(last) => format!("The last good checkpoint is still {}", last.display()),
                None => "There is no checkpoint yet".into(),
            };
            return Err(ErrorKind::File.error(format!("{error}. {fallback}")));
        }
        self.remove_older(steps).map(|()| path)
    }

    /// Keeps regular checkpoints in preference to others, and newer ones in preference to older.
    fn remove_older(&self, steps: usize) -> Result<()> {
        let mut older = files::steps(self.root())?;
        older.retain(|&step| step < steps);
        // Keep the previous checkpoint too, or damage to the newest would lose the whole epoch.
        let has_spare = self.options.keep > 1 && !self.regular_steps.contains(&steps);
        let spare = older.last().copied().filter(|_| has_spare);
        older.sort_by_key(|step| (self.regular_steps.contains(step), *step));
        let surplus = older.into_iter().rev().skip(self.options.kept() - 1);
        surplus
            .filter(|&step| Some(step) != spare)
            .try_for_each(|step| files::discard(&files::path(self.root(), step)))
    }

    /// Sets `parameters` to the mean of the checkpoint for `steps` and the regular ones before it.
    /// Damaged checkpoints are left out.
    pub fn average_into(&self, steps: usize, parameters: &[(String, Parameter)]) -> Result<()> {
        if self.holds_old_run {
            return Ok(());
        }
        let is_wanted = |step: &usize| *step == steps || self.regular_steps.contains(step);
        let wanted = files::steps(self.root())?.into_iter().filter(is_wanted).rev();
        let valid = wanted.filter_map(|step| {
            let file = format::open(&files::path(self.root(), step))
                .and_then(|file| file.expect_exactly(MODEL_PREFIX, parameters).map(|()| file));
            file.inspect_err(|error| warn(format_args!("{error}. It is left out of the mean"))).ok()
        });
        let count = self.options.averaged;
        let files = Vec::from_iter(valid.take(count));
        if files.len() < count {
            warn(format_args!(
                "there are only {} of the {count} checkpoints to average",
                files.len()
            ));
        }
        if files.len() < 2 {
            return Ok(());
        }
        parameters.iter().filter(|(_, own)| !own.is_in_file()).try_for_each(|(name, parameter)| {
            TensorFile::read_mean_into(&files, &format!("{MODEL_PREFIX}{name}"), parameter)
        })
    }

    fn newest_good(&self) -> Result<Option<(PathBuf, TensorFile)>> {
        for path in checkpoint_files(self.root())?.into_iter().rev() {
            match format::open(&path) {
                Err(error) if matches!(error.downcast_ref(), Some(FileError::Damaged { .. })) => {
                    warn(format_args!("{error}. Trying the checkpoint before it"));
                    files::set_aside(&path)?;
                }
                opened => return Ok(Some((path, opened?))),
            }
        }
        Ok(None)
    }

    fn restore_regular_steps(&mut self, newest: &TensorFile) -> Result<()> {
        if let Some(text) = newest.metadata(REGULAR_KEY) {
            self.regular_steps = serde_json::from_str(text).unwrap_or_default();
            return Ok(());
        }
        // Version 0.1 stored no list. Only the newest checkpoint can have come from a signal.
        self.regular_steps = files::steps(self.root())?;
        let is_irregular =
            |step: &mut usize| !format::ends_epoch(newest) && !self.options.is_due_after(*step);
        self.regular_steps.pop_if(is_irregular);
        Ok(())
    }
}

impl Drop for Folder {
    /// Closing is not enough: a child process that another thread is starting shares the open file.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

/// An entry of the metadata in the checkpoint that a run in `root` would resume from. It takes no
/// lock and changes nothing.
pub(super) fn resumed_metadata(root: &Path, key: &str) -> Result<Option<String>> {
    let paths = checkpoint_files(root)?;
    let entry = |file: TensorFile| file.metadata(key).map(String::from);
    let mut unchecked = paths.iter().filter_map(|path| TensorFile::open(path).ok()).map(entry);
    // If all checkpoints agree, skip the checksum, which would read a whole file.
    if let (Some(first), Some(second)) = (unchecked.next(), unchecked.next())
        && first == second
        && unchecked.all(|other| other == first)
    {
        return Ok(first);
    }
    Ok(paths.iter().rev().find_map(|path| format::open(path).ok()).and_then(entry))
}

fn lock(folder: &Path) -> Result<File> {
    let path = folder.join(LOCK_FILE);
    let file = open_lock_file(&path).map_err(FileError::io("create", &path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            Err(TrainError::FolderInUse { folder: folder.into() }.into())
        }
        // Some cluster file systems have no locks, and their users have no other place to write.
        Err(TryLockError::Error(error)) => {
            let folder = folder.display();
            warn(format_args!(
                "cannot lock {folder}: {error}. Take care that no other run uses it"
            ));
            Ok(file)
        }
    }
}

/// Removes the temporary files that a killed run has left.
fn remove_partial_files(folder: &Path) -> Result<()> {
    for name in files::names(folder)?.iter().filter(|name| name.starts_with(PARTIAL_PREFIX)) {
        let path = folder.join(name);
        let removed =
            if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
        removed.map_err(FileError::io("remove", &path))?;
    }
    Ok(())
}
