//! The file that a download grows in.
//!
//! On some cluster file systems every process gets the lock. So each writes to a file of its own,
//! and only ever reads another's.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use tealight_sys::platform;
use tempfile::NamedTempFile;

const SUFFIX: &str = ".incomplete";

pub(super) struct Partial<'a> {
    blob: &'a Path,
    own: NamedTempFile,
    /// What it was started from.
    copied: Option<PathBuf>,
}

impl<'a> Partial<'a> {
    /// Starts with a copy of the longest unfinished download that is no larger than the file.
    pub fn start(blob: &'a Path, bytes: Option<u64>) -> io::Result<Self> {
        let sized = unfinished(blob).filter_map(|path| Some((path.metadata().ok()?.len(), path)));
        let longest = sized.filter(|(length, _)| Some(*length) <= bytes).max();
        let create =
            |path: &Path| File::options().read(true).write(true).create_new(true).open(path);
        let mut own = tempfile::Builder::new()
            .prefix(&prefix(blob))
            .suffix(SUFFIX)
            .make_in(folder(blob), create)?;
        if let Some((length, path)) = &longest
            && let Ok(earlier) = File::open(path)
        {
            io::copy(&mut earlier.take(*length), own.as_file_mut())?;
        }
        Ok(Self { blob, own, copied: longest.map(|(_, path)| path) })
    }

    pub fn file(&mut self) -> &mut File {
        self.own.as_file_mut()
    }

    /// Gives it the blob's name. No other try is of any use after that.
    pub fn finish(self) -> io::Result<()> {
        platform().sync_file(self.own.as_file())?;
        fs::rename(self.own.path(), self.blob)?;
        unfinished(self.blob).for_each(|path| drop(fs::remove_file(path)));
        Ok(())
    }

    /// Leaves it for the next run, under one name so that failures do not pile up.
    pub fn keep(self) -> io::Result<()> {
        fs::rename(self.own.path(), self.blob.with_added_extension(&SUFFIX[1..]))
    }

    /// Removes wrong bytes, and the file that they may have come from.
    pub fn discard(self) {
        self.copied.iter().for_each(|path| drop(fs::remove_file(path)));
    }
}

fn unfinished(blob: &Path) -> impl Iterator<Item = PathBuf> {
    let (prefix, entries) = (prefix(blob), folder(blob).read_dir().into_iter().flatten().flatten());
    let is_unfinished = move |name: &str| name.starts_with(&prefix) && name.ends_with(SUFFIX);
    entries
        .filter(move |entry| entry.file_name().to_str().is_some_and(&is_unfinished))
        .map(|entry| entry.path())
}

fn prefix(blob: &Path) -> String {
    format!("{}.", blob.file_name().unwrap_or_default().display())
}

fn folder(blob: &Path) -> &Path {
    blob.parent().unwrap_or(Path::new("."))
}
