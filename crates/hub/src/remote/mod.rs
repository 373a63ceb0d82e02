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

use crate::files::Need;
use crate::{FileSet, Hub, HubError, Repository, ShardIndex, Update};

pub(crate) fn update(hub: &Hub, repository: &Repository, files: &FileSet) -> Result<Update> {
    // Do not retry if the cache can serve the request.
    let is_cached = repository.cached_snapshot(files).is_some();
    let client = Client::new(hub, !is_cached);
    let (name, endpoint) = (|| repository.name.clone(), || hub.endpoint.clone());
    let missing =
        |file| Err(HubError::MissingFile { name: name(), endpoint: endpoint(), file }.into());
    let on_error = |file: &str, error| {
        let (name, endpoint) = (name(), endpoint());
        match error {
            MetadataError::Failed(failure) => {
                Ok(Update::Unreachable(format!("{endpoint} cannot be reached ({})", failure.cause)))
            }
            MetadataError::Absent(reason) | MetadataError::Denied(reason) if is_cached => {
                Ok(Update::Unreachable(format!("{endpoint} does not give it ({})", reason.text)))
            }
            MetadataError::Denied(Reason { text: reason, is_gated, .. })
                if is_gated || file != files.first =>
            {
                Err(HubError::Denied { name, endpoint, file: file.into(), reason }.into())
            }
            MetadataError::Absent(_) if file != files.first => missing(file.into()),
            MetadataError::Absent(Reason { status, text, .. })
            | MetadataError::Denied(Reason { status, text, .. }) => {
                Err(HubError::NotOnHub { name, endpoint, status, reason: text }.into())
            }
        }
    };
    let first = match client.metadata(repository, &repository.revision, &files.first) {
        Ok(first) => first,
        Err(error) => return on_error(&files.first, error),
    };
    // Fetch every file from this commit, even if the branch moves meanwhile.
    let (commit, snapshot) = (&first.commit, repository.snapshot(&first.commit));
    let fetch =
        |remote: &RemoteFile, file: &str| fetch(&client, repository, remote, &snapshot, file);
    fetch(&first, &files.first)?;
    (files.check)(&snapshot.join(&files.first))?;
    let mut fetched = vec![&files.first];
    'groups: for (need, group) in &files.groups {
        for file in group {
            match client.metadata(repository, commit, file) {
                Ok(remote) => {
                    fetch(&remote, file)?;
                    fetched.push(file);
                    continue 'groups;
                }
                Err(MetadataError::Absent(_)) => {}
                Err(error) => return on_error(file, error),
            }
        }
        if *need == Need::Required {
            return missing(group.join(" or "));
        }
    }
    // Every shard is found before any is downloaded, since one that is missing makes all useless.
    let mut shards = Vec::new();
    for index in fetched.into_iter().filter(|file| ShardIndex::is_index(file)) {
        let folder = &index[..index.rfind('/').map_or(0, |slash| slash + 1)];
        for shard in ShardIndex::load(snapshot.join(index))?.shards() {
            let file = format!("{folder}{shard}");
            match client.metadata(repository, commit, &file) {
                Ok(remote) => shards.push((remote, file)),
                Err(error) => return on_error(&file, error),
            }
        }
    }
    shards.iter().try_for_each(|(remote, file)| fetch(remote, file))?;
    // The reference is written last, so that a failed download leaves the older commit in use.
    let reference = repository.reference();
    let is_known = fs::read_to_string(&reference).is_ok_and(|known| known == *commit);
    if !is_known && repository.revision != *commit {
        let failed = cache_error("write", &reference);
        write_atomically(&reference, &failed, |file| {
            file.write_all(commit.as_bytes()).map_err(&failed)
        })?;
    }
    Ok(Update::Done(snapshot))
}

/// Downloads `file` into `snapshot`. Writes nothing if it is already there, so a cache may be read-only.
fn fetch(
    client: &Client,
    repository: &Repository,
    remote: &RemoteFile,
    snapshot: &Path,
    file: &str,
) -> Result<()> {
    let path = &snapshot.join(file);
    let is_complete = |path: &Path| {
        path.metadata().is_ok_and(|file| remote.bytes.is_none_or(|bytes| bytes == file.len()))
    };
    if is_complete(path) {
        return Ok(());
    }
    let Repository { name, folder, locks, .. } = repository;
    let (blobs, parent) = (folder.join("blobs"), path.parent().unwrap_or(snapshot));
    for folder in [&blobs, parent, locks] {
        fs::create_dir_all(folder).map_err(cache_error("create", folder))?;
    }
    let _lock = lock(&locks.join(format!("{}.lock", remote.hash)))?;
    if is_complete(path) {
        return Ok(());
    }
    let blob = blobs.join(&remote.hash);
    if !is_complete(&blob) {
        let downloaded = download(client, remote, &blob, &format!("{file} of {name}"));
        // Without working locks, another process may have finished and removed our partial file.
        if !is_complete(&blob) && !is_complete(path) {
            downloaded?;
        }
    }
    if is_complete(path) {
        return Ok(());
    }
    // The link is renamed into place, so that a reader never finds it missing.
    let up = "../".repeat(file.split('/').count() + 1);
    let target = Path::new(&up).join("blobs").join(&remote.hash);
    let link = tempfile::Builder::new()
        .prefix(PARTIAL_PREFIX)
        .make_in(parent, |link| platform().link(&target, link));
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
