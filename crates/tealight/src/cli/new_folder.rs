//! A folder for a run whose command line names none.

use std::path::{Path, PathBuf};
use std::{fs, io};

use tealight_sys::notice;
use tealight_train::checkpoint_files;

use super::{Flags, joined};
use crate::{FileError, Result};

impl Flags {
    /// Calls `run` with these flags. If they have no `--out`, it is the first of `STEM-1`, `STEM-2`
    /// and so on that does not exist. A run that only scores, plans or times gets none, and one that
    /// fails before its first checkpoint leaves none.
    pub fn with_new_folder<T>(
        &self,
        stem: impl AsRef<Path>,
        run: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        if self.out.is_some() || self.plan || self.synthetic || !self.takes_steps() {
            return run(self);
        }
        let with_out = |folder: &Path| Self { out: Some(folder.into()), ..self.clone() };
        // Only the first process writes, so the others need not know the number.
        if !joined().is_first() {
            return run(&with_out(stem.as_ref()));
        }
        let folder = create_numbered(stem.as_ref())?;
        notice(format_args!(
            "the run goes to {0}. To resume it, add --out {0} --resume",
            folder.display()
        ));
        run(&with_out(&folder)).inspect_err(|_| {
            if checkpoint_files(&folder).is_ok_and(|files| files.is_empty()) {
                let _ = fs::remove_dir_all(&folder);
            }
        })
    }
}

/// Creating the folder is what claims its name, so runs that start together get different ones.
fn create_numbered(stem: &Path) -> Result<PathBuf> {
    if let Some(parent) = stem.parent() {
        fs::create_dir_all(parent).map_err(FileError::io("create", parent))?;
    }
    let mut number = 1;
    loop {
        let mut folder = stem.to_owned();
        folder.as_mut_os_string().push(format!("-{number}"));
        match fs::create_dir(&folder) {
            Ok(()) => return Ok(folder),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
            Err(error) => return Err(FileError::io("create", &folder)(error)),
        }
    }
}
