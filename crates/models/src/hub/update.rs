//! Brings a model's files in the cache up to the hub's.

use std::{
    fs::{self, File, TryLockError},
    io::Write,
    path::Path,
};

use indicatif::ProgressBar;
use tealight_core::Result;
use tealight_nn::{FileError, PARTIAL_PREFIX, replace_file};
use tealight_sys::{notice, open_lock_file, platform};

use super::{
    Hub, Repository, Update,
    client::{Client, Reason, Refusal, Remote},
    download::{download, progress_bar},
};
use crate::{
    BertConfig, PretrainedError,
    pretrained::{CONFIG_FILE, TOKENIZER_FILES, WEIGHTS_FILES, weights_in},
};

/// The first file that exists is fetched from each group. The large one comes last.
const GROUPS: [&[&str]; 3] = [&["tokenizer_config.json"], &TOKENIZER_FILES, &WEIGHTS_FILES];

pub(super) fn update(hub: &Hub, repository: &Repository) -> Result<Update> {
    // A model that is in the cache is not worth waiting for.
    let is_cached = repository.cached_snapshot().is_some();
    let client = Client::new(hub, !is_cached);
    let (name, endpoint) = (repository.name.clone(), hub.endpoint.clone());
    let refused = |file, refusal| match refusal {
        Refusal::Failed(fault) => {
            Ok(Update::Unreachable(format!("{endpoint} cannot be reached ({})", fault.cause)))
        }
        Refusal::Absent(reason) | Refusal::Denied(reason) if is_cached => {
            Ok(Update::Unreachable(format!("{endpoint} does not give it ({})", reason.text)))
        }
        Refusal::Denied(Reason { text: reason, .. }) if file != CONFIG_FILE => {
            Err(PretrainedError::Denied { name, endpoint, file, reason }.into())
        }
        Refusal::Absent(Reason { status, text }) | Refusal::Denied(Reason { status, text }) => {
            Err(PretrainedError::NotOnHub { name, endpoint, status, reason: text }.into())
        }
    };
    let config = match client.describe(repository, &repository.revision, CONFIG_FILE) {
        Ok(config) => config,
        Err(refusal) => return refused(CONFIG_FILE, refusal),
    };
    // Every file is of this commit, even if the branch moves meanwhile.
    let (commit, snapshot) = (&config.commit, repository.snapshot(&config.commit));
    let fetcher = Fetcher { client: &client, repository, shows_progress: hub.shows_progress };
    fetcher.fetch(&config, &snapshot.join(CONFIG_FILE))?;
    // An architecture that cannot be built is refused before its weights are downloaded.
    drop(BertConfig::load(snapshot.join(CONFIG_FILE))?);
    for group in GROUPS {
        for file in group {
            match client.describe(repository, commit, file) {
                Ok(remote) => {
                    fetcher.fetch(&remote, &snapshot.join(file))?;
                    break;
                }
                Err(Refusal::Absent(_)) => {}
                Err(refusal) => return refused(file, refusal),
            }
        }
    }
    // Only now, so that a download that fails leaves the older commit in use.
    let reference = repository.reference();
    let is_known = fs::read_to_string(&reference).is_ok_and(|known| known == *commit);
    if !is_known && repository.revision != *commit && weights_in(&snapshot).is_some() {
        let failed = FileError::io("write", &reference);
        replace_file(&reference, |file| file.write_all(commit.as_bytes()).map_err(failed))?;
    }
    Ok(Update::Done(snapshot))
}

struct Fetcher<'a> {
    client: &'a Client<'a>,
    repository: &'a Repository,
    shows_progress: bool,
}

impl Fetcher<'_> {
    /// It writes nothing if the file is there, so a cache may be read-only.
    fn fetch(&self, remote: &Remote, path: &Path) -> Result<()> {
        let is_whole = |path: &Path| {
            path.metadata().is_ok_and(|file| remote.bytes.is_none_or(|bytes| bytes == file.len()))
        };
        if is_whole(path) {
            return Ok(());
        }
        let Repository { name, folder, locks, .. } = self.repository;
        let (blobs, snapshot) = (folder.join("blobs"), path.parent().unwrap_or(folder));
        for folder in [&blobs, snapshot, locks] {
            fs::create_dir_all(folder).map_err(FileError::io("create", folder))?;
        }
        let _lock = lock(&locks.join(format!("{}.lock", remote.hash)))?;
        if is_whole(path) {
            return Ok(());
        }
        let blob = blobs.join(&remote.hash);
        if !is_whole(&blob) {
            let name = format!("{} of {name}", path.file_name().unwrap_or_default().display());
            let bar = match self.shows_progress {
                true => progress_bar(name, remote.bytes),
                false => ProgressBar::hidden(),
            };
            let downloaded = download(self.client, remote, &blob, &bar);
            bar.finish_and_clear();
            // Where locks do not hold, another process may have finished first and cleared up.
            if !is_whole(&blob) && !is_whole(path) {
                downloaded?;
            }
        }
        if is_whole(path) {
            return Ok(());
        }
        // Renamed into place, so that a reader never misses it.
        let target = Path::new("../../blobs").join(&remote.hash);
        let link = tempfile::Builder::new()
            .prefix(PARTIAL_PREFIX)
            .make_in(snapshot, |link| platform().link(&target, link));
        // Without links, the snapshot holds the content itself.
        let placed = fs::rename(link.as_ref().map_or(&*blob, |link| link.path()), path);
        if is_whole(path) { Ok(()) } else { placed.map_err(FileError::io("write", path)) }
    }
}

/// Waits for any other process that is downloading the same content.
fn lock(path: &Path) -> Result<File> {
    let file = open_lock_file(path).map_err(FileError::io("create", path))?;
    // Any other error is a file system without locks, where each process downloads for itself.
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        notice(format_args!("waiting for another download, which holds {}", path.display()));
        file.lock().map_err(FileError::io("lock", path))?;
    }
    Ok(file)
}
