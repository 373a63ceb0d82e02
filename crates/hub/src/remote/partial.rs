//! The temporary file of a download in progress.
//!
//! On some cluster file systems every process gets the lock. So each process writes to its own
//! file, and only reads the others' files.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use tealight_sys::platform;
use tempfile::NamedTempFile;

const SUFFIX: &str = ".incomplete";

pub(super) struct PartialDownload<'a> {
    blob: &'a Path,
    own: NamedTempFile,
    /// The earlier partial download that this one was copied from.
    copied: Option<PathBuf>,
}

impl<'a> PartialDownload<'a> {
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

    /// Renames the file to the blob's name, and removes all other partial downloads of the blob.
    pub fn finish(self) -> io::Result<()> {
        platform().sync_file(self.own.as_file())?;
        fs::rename(self.own.path(), self.blob)?;
        unfinished(self.blob).for_each(|path| drop(fs::remove_file(path)));
        Ok(())
    }

    /// Keeps the file for the next run, under a fixed name so that failed downloads do not pile up.
    pub fn keep(self) -> io::Result<()> {
        fs::rename(self.own.path(), self.blob.with_added_extension(&SUFFIX[1..]))
    }

    /// Removes a corrupt download, and the file that it was copied from.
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
