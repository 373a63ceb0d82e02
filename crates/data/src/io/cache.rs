//! The folder of saved scans, each named by a hash of its input and recipe.
//!
//! A scan is written under a temporary name and renamed when whole. Processes that want the same
//! one take turns, so that one makes it. Where there are no locks they all write the same bytes, and
//! it does not matter whose rename comes last. Housekeeping is best effort: a scan stays readable
//! through its open handle, whatever becomes of its name.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tealight_sys::{notice, open_lock_file};
use tempfile::NamedTempFile;

use super::blob::Blob;
use super::records::MAGIC;
use super::{RecordWriter, Records, Spool};
use crate::fingerprint::Fingerprint;
use crate::{DataError, Result};

const DEFAULT_LIMIT_BYTES: u64 = 8 << 30;
// The folder may be one of the user's own, so only files named like these are ever removed.
const PREFIX: &str = "tealight-";
const WHOLE: &str = ".scan";
const PARTIAL: &str = ".partial";

#[derive(Clone, Debug)]
pub(crate) struct Cache {
    pub folder: Option<PathBuf>,
    pub limit_bytes: u64,
}

impl Default for Cache {
    fn default() -> Self {
        let chosen = std::env::var_os("TEALIGHT_CACHE").filter(|folder| !folder.is_empty());
        let usual = || Some(dirs::cache_dir()?.join("tealight").join("scans"));
        Self { folder: chosen.map(PathBuf::from).or_else(usual), limit_bytes: DEFAULT_LIMIT_BYTES }
    }
}

/// The right to make one scan. The system takes it back when the process ends, however it ends.
struct Turn {
    file: File,
    path: PathBuf,
}

impl Drop for Turn {
    fn drop(&mut self) {
        // Those who wait have the file open, and those who come later find the scan.
        let _ = fs::remove_file(&self.path);
    }
}

impl Cache {
    /// The scan saved under `key`, or else the one that `scan` or another process makes now.
    pub fn load_or_build<S: Serialize + DeserializeOwned>(
        &self,
        key: Option<Fingerprint>,
        scan: impl FnOnce(&mut RecordWriter) -> Result<S>,
    ) -> Result<(Records, S)> {
        let load = || self.load(key?);
        if let Some(saved) = load() {
            return Ok(saved);
        }
        let _turn = key.and_then(|key| self.wait_for_turn(key));
        load().map_or_else(|| self.build(key, scan), Ok)
    }

    fn wait_for_turn(&self, key: Fingerprint) -> Option<Turn> {
        self.created_folder()?;
        let path = self.path(key)?.with_extension("lock");
        let turn = Turn { file: open_lock_file(&path).ok()?, path };
        if let Err(TryLockError::WouldBlock) = turn.file.try_lock() {
            notice("waiting for another process, which is scanning the same data");
            turn.file.lock().ok()?;
        }
        Some(turn)
    }

    /// The scan saved under `key`, if there is a sound one.
    fn load<S: DeserializeOwned>(&self, key: Fingerprint) -> Option<(Records, S)> {
        let path = self.path(key)?;
        let file = File::open(&path).ok()?;
        let len = file.metadata().ok()?.len();
        // The time orders eviction, and nothing else. Windows lets only a writer set it.
        let writable = File::options().write(true).open(path);
        let _ = writable.and_then(|file| file.set_modified(SystemTime::now()));
        Records::open(Blob::File { file, len })
    }

    /// Runs `scan`, and saves it under `key` if there is one and the folder can be written.
    fn build<S: Serialize>(
        &self,
        key: Option<Fingerprint>,
        scan: impl FnOnce(&mut RecordWriter) -> Result<S>,
    ) -> Result<(Records, S)> {
        let saved = key.and_then(|key| Some((self.partial_file()?, self.path(key)?)));
        let mut output = Spool::new(self);
        if let Some((partial, _)) = &saved {
            output.file = Some(partial.as_file().try_clone().map_err(DataError::storage)?);
        }
        let mut writer = RecordWriter::new(output, self);
        let summary = scan(&mut writer)?;
        let records = writer.finish(&summary)?;
        // No sync is needed: after a power cut the checksum fails and the scan runs again.
        if let Some((partial, path)) = saved
            && let Ok(file) = partial.persist(&path)
        {
            let _ = file.unlock();
            self.evict(&path);
        }
        Ok((records, summary))
    }

    /// A file that vanishes when closed. The system's folder comes second, as it is often in RAM.
    pub(super) fn temporary_file(&self) -> io::Result<File> {
        let in_cache = self.created_folder().and_then(|folder| tempfile::tempfile_in(folder).ok());
        in_cache.map_or_else(tempfile::tempfile, Ok)
    }

    fn path(&self, key: Fingerprint) -> Option<PathBuf> {
        let name = format!("{PREFIX}{:016x}{WHOLE}", key.bytes(MAGIC).value());
        Some(self.folder.as_ref()?.join(name))
    }

    fn created_folder(&self) -> Option<&Path> {
        self.folder.as_deref().filter(|folder| fs::create_dir_all(folder).is_ok())
    }

    /// A new file to scan into. Its lock ends with the process, which is how the remains of a
    /// killed scan are told from a scan in progress.
    fn partial_file(&self) -> Option<NamedTempFile> {
        for path in self.files_ending_in(PARTIAL) {
            if File::open(&path).is_ok_and(|file| file.try_lock().is_ok()) {
                let _ = fs::remove_file(path);
            }
        }
        let folder = self.created_folder()?;
        let file =
            tempfile::Builder::new().prefix(PREFIX).suffix(PARTIAL).tempfile_in(folder).ok()?;
        let _ = file.as_file().try_lock();
        Some(file)
    }

    /// Removes the scans that were used longest ago until the rest fit the limit.
    fn evict(&self, newest: &Path) {
        let mut scans: Vec<_> = self
            .files_ending_in(WHOLE)
            .filter_map(|path| {
                let metadata = path.metadata().ok()?;
                Some((metadata.modified().ok()?, metadata.len(), path))
            })
            .collect();
        scans.sort();
        let mut total_bytes: u64 = scans.iter().map(|(_, bytes, _)| bytes).sum();
        for (_, bytes, path) in scans {
            if total_bytes > self.limit_bytes && path != newest && fs::remove_file(path).is_ok() {
                total_bytes -= bytes;
            }
        }
    }

    fn files_ending_in(&self, suffix: &str) -> impl Iterator<Item = PathBuf> {
        let entries = self.folder.iter().flat_map(fs::read_dir).flatten().flatten();
        let ours = move |name: &str| name.starts_with(PREFIX) && name.ends_with(suffix);
        entries
            .filter(move |entry| entry.file_name().to_str().is_some_and(ours))
            .map(|entry| entry.path())
    }
}
