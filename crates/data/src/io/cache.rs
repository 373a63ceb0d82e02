//! The folder of saved scans, each named by a hash of its input and settings.
//!
//! A scan is written under a temporary name and renamed when complete. Processes that want the same
//! scan take a lock, so that only one runs it. Without file locks they all write the same bytes, so
//! the order of the renames does not matter. Eviction is best effort: a scan stays readable through
//! its open handle after its file is removed.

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
use super::{BlobWriter, RecordWriter, Records};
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

/// An exclusive lock on building one scan. The system releases it if the process dies.
struct ScanLock {
    file: File,
    path: PathBuf,
}

impl Drop for ScanLock {
    fn drop(&mut self) {
        // Waiting processes already have the lock file open, and later ones find the scan.
        let _ = fs::remove_file(&self.path);
    }
}

impl Cache {
    /// Loads the scan saved under `key`, or else runs `scan` or waits for a process that does.
    pub fn load_or_build<S: Serialize + DeserializeOwned>(
        &self,
        key: Option<Fingerprint>,
        scan: impl FnOnce(&mut RecordWriter) -> Result<S>,
    ) -> Result<(Records, S)> {
        let load = || self.load(key?);
        if let Some(saved) = load() {
            return Ok(saved);
        }
        let _lock = key.and_then(|key| self.lock(key));
        load().map_or_else(|| self.build(key, scan), Ok)
    }

    fn lock(&self, key: Fingerprint) -> Option<ScanLock> {
        self.created_folder()?;
        let path = self.path(key)?.with_extension("lock");
        let lock = ScanLock { file: open_lock_file(&path).ok()?, path };
        if let Err(TryLockError::WouldBlock) = lock.file.try_lock() {
            notice("waiting for another process, which is scanning the same data");
            lock.file.lock().ok()?;
        }
        Some(lock)
    }

    /// The scan saved under `key`, unless it is missing or damaged.
    fn load<S: DeserializeOwned>(&self, key: Fingerprint) -> Option<(Records, S)> {
        let path = self.path(key)?;
        let file = File::open(&path).ok()?;
        let len = file.metadata().ok()?.len();
        // The modification time only orders eviction. Windows lets only a writer set it.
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
        let mut output = BlobWriter::new(self);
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

    /// A file that is deleted when closed. The system's folder is second choice: it may be in RAM.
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

    /// Creates and locks a file to scan into. A partial file that is not locked was left by a
    /// killed scan, and is removed.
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

    /// Removes the least recently used scans until the rest fit the limit.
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
