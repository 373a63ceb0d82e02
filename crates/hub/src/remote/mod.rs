//! All the network code. It updates a repository's files in the cache.

mod address;
mod client;
mod download;
mod partial;

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::Path;

use client::{Client, MetadataError, Reason, RemoteFile};
use download::download;
use tealight_core::{Error, ErrorKind, Result};
use tealight_sys::{PARTIAL_PREFIX, notice, open_lock_file, platform, write_atomically};

use crate::{FileSet, Hub, HubError, Need, Repository, Update};

pub(crate) fn update(hub: &Hub, repository: &Repository, files: &FileSet) -> Result<Update> {
    // Do not retry if the cache can serve the request.
    let is_cached = repository.cached_snapshot(files).is_some();
    let client = Client::new(hub, !is_cached);
    let (name, endpoint) = (repository.name.clone(), hub.endpoint.clone());
    let on_error = |file, error| match error {
        MetadataError::Failed(failure) => {
            Ok(Update::Unreachable(format!("{endpoint} cannot be reached ({})", failure.cause)))
        }
        MetadataError::Absent(reason) | MetadataError::Denied(reason) if is_cached => {
            Ok(Update::Unreachable(format!("{endpoint} does not give it ({})", reason.text)))
        }
        MetadataError::Denied(Reason { text: reason, .. }) if file != files.first => {
            Err(HubError::Denied { name, endpoint, file, reason }.into())
        }
        MetadataError::Absent(Reason { status, text })
        | MetadataError::Denied(Reason { status, text }) => {
            Err(HubError::NotOnHub { name, endpoint, status, reason: text }.into())
        }
    };
    let first = match client.metadata(repository, &repository.revision, files.first) {
        Ok(first) => first,
        Err(error) => return on_error(files.first, error),
    };
    // Fetch every file from this commit, even if the branch moves meanwhile.
    let (commit, snapshot) = (&first.commit, repository.snapshot(&first.commit));
    fetch(&client, repository, &first, &snapshot.join(files.first))?;
    (files.check)(&snapshot.join(files.first))?;
    for &(_, group) in files.groups {
        for file in group {
            match client.metadata(repository, commit, file) {
                Ok(remote) => {
                    fetch(&client, repository, &remote, &snapshot.join(file))?;
                    break;
                }
                Err(MetadataError::Absent(_)) => {}
                Err(error) => return on_error(file, error),
            }
        }
    }
    // The reference is written last, so that a failed download leaves the older commit in use.
    let reference = repository.reference();
    let is_known = fs::read_to_string(&reference).is_ok_and(|known| known == *commit);
    if !is_known && repository.revision != *commit && files.is_in(&snapshot, Need::Required) {
        let failed = cache_error("write", &reference);
        write_atomically(&reference, &failed, |file| {
            file.write_all(commit.as_bytes()).map_err(&failed)
        })?;
    }
    Ok(Update::Done(snapshot))
}

/// Downloads a file to `path`. Writes nothing if it is already there, so a cache may be read-only.
fn fetch(client: &Client, repository: &Repository, remote: &RemoteFile, path: &Path) -> Result<()> {
    let is_complete = |path: &Path| {
        path.metadata().is_ok_and(|file| remote.bytes.is_none_or(|bytes| bytes == file.len()))
    };
    if is_complete(path) {
        return Ok(());
    }
    let Repository { name, folder, locks, .. } = repository;
    let (blobs, snapshot) = (folder.join("blobs"), path.parent().unwrap_or(folder));
    for folder in [&blobs, snapshot, locks] {
        fs::create_dir_all(folder).map_err(cache_error("create", folder))?;
    }
    let _lock = lock(&locks.join(format!("{}.lock", remote.hash)))?;
    if is_complete(path) {
        return Ok(());
    }
    let blob = blobs.join(&remote.hash);
    if !is_complete(&blob) {
        let name = format!("{} of {name}", path.file_name().unwrap_or_default().display());
        let downloaded = download(client, remote, &blob, &name);
        // Without working locks, another process may have finished and removed our partial file.
        if !is_complete(&blob) && !is_complete(path) {
            downloaded?;
        }
    }
    if is_complete(path) {
        return Ok(());
    }
    // The link is renamed into place, so that a reader never finds it missing.
    let target = Path::new("../../blobs").join(&remote.hash);
    let link = tempfile::Builder::new()
        .prefix(PARTIAL_PREFIX)
        .make_in(snapshot, |link| platform().link(&target, link));
    // Without links, the snapshot holds the content itself.
    let placed = fs::rename(link.as_ref().map_or(&*blob, |link| link.path()), path);
    if is_complete(path) { Ok(()) } else { placed.map_err(cache_error("write", path)) }
}

/// Waits for any other process that is downloading the same content.
fn lock(path: &Path) -> Result<File> {
    let file = open_lock_file(path).map_err(cache_error("create", path))?;
    // Any other error is a file system without locks, where each process downloads for itself.
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        notice(format_args!("waiting for another download, which holds {}", path.display()));
        file.lock().map_err(cache_error("lock", path))?;
    }
    Ok(file)
}

/// For `map_err`: says that `action`, such as `write`, failed on a file of the cache.
fn cache_error(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| ErrorKind::File.error(format!("cannot {action} {}: {cause}", path.display()))
}
