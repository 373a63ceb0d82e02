//! Replacing all the files of a saved model atomically.
//!
//! The files are written to a hidden subfolder, and renaming that is the commit point. Then they
//! are moved into place. If the process dies, the next reader finishes the moves. The old weights
//! are removed first and the new ones arrive last, so other programs find a whole model or none.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::platform;

use super::manifest::{MANIFEST_FILE, Manifest, checksum, exists, has_blocked_parent};
use super::open_lock_file;

/// The name of a saved model's weights.
pub const WEIGHTS_FILE: &str = "model.safetensors";
/// The list of a model's shards, without which no program reads them.
pub const SHARD_INDEX_FILE: &str = "model.safetensors.index.json";
/// Starts with [`PARTIAL_PREFIX`](super::PARTIAL_PREFIX), so a later run removes it.
const UNCOMMITTED: &str = ".tealight-partial-model";
const COMMITTED: &str = ".tealight-next-model";

/// A temporary folder for a model's files. It is removed unless it is committed.
#[derive(Debug)]
pub struct Staging {
    folder: PathBuf,
}

impl Staging {
    /// Creates an empty staging folder in `folder`. The caller must hold that folder's lock.
    pub fn new(folder: &Path) -> io::Result<Self> {
        finish_saving(folder)?;
        let staging = Self { folder: folder.into() };
        let _ = fs::remove_dir_all(staging.path());
        fs::create_dir(staging.path()).map(|()| staging)
    }

    /// Where to write.
    pub fn path(&self) -> PathBuf {
        self.folder.join(UNCOMMITTED)
    }

    /// Lists the files that have been written, with their checksums.
    pub fn manifest(&self) -> io::Result<Manifest> {
        let (mut manifest, mut prefixes) = (Manifest::default(), vec![String::new()]);
        while let Some(prefix) = prefixes.pop() {
            for entry in fs::read_dir(self.path().join(&prefix))? {
                let entry = entry?;
                let name = entry.file_name().into_string().map_err(|name| {
                    io::Error::other(format!("the name {name:?} is not Unicode. Choose another"))
                })?;
                if entry.file_type()?.is_dir() {
                    prefixes.push(format!("{prefix}{name}/"));
                } else {
                    manifest.files.insert(format!("{prefix}{name}"), checksum(&entry.path())?);
                }
            }
        }
        Ok(manifest)
    }

    /// Makes `next` the folder's model. Files of the folder's manifest that it does not list are removed.
    pub fn commit(self, next: &Manifest) -> io::Result<()> {
        self.commit_staged(next)?;
        finish_saving(&self.folder)
    }

    fn commit_staged(&self, next: &Manifest) -> io::Result<()> {
        // A program's own files may have been written without a sync.
        for path in next.files.keys().map(|name| self.path().join(name)) {
            if let Ok(file) = File::options().write(true).open(&path) {
                platform().sync_file(&file)?;
                path.parent().map_or(Ok(()), |parent| platform().sync_folder(parent))?;
            }
        }
        next.write(&self.path())?;
        fs::rename(self.path(), self.folder.join(COMMITTED))?;
        platform().sync_folder(&self.folder)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.path());
    }
}

/// Moves into place the files of a model that was committed in `folder`, if there is one.
pub fn finish_saving(folder: &Path) -> io::Result<()> {
    let committed = folder.join(COMMITTED);
    if !fs::symlink_metadata(&committed).is_ok_and(|found| found.is_dir()) {
        return Ok(());
    }
    let finish = || {
        let lock = match open_lock_file(&committed.join(".lock")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            lock => lock?,
        };
        // Another process may be doing the same. Some file systems have no locks.
        let _ = lock.lock();
        changes(folder)?.iter().try_for_each(|change| change.apply(folder))?;
        drop(lock);
        let _ = fs::remove_dir_all(&committed);
        Ok(())
    };
    finish().map_err(|cause: io::Error| {
        io::Error::other(format!(
            "a new model waits in {}, and cannot be put in place: {cause}",
            committed.display()
        ))
    })
}

/// Calls [`finish_saving`] if `path` belongs to the old or the new model of an interrupted save.
pub(super) fn finish_saving_before(path: &Path) -> io::Result<()> {
    for folder in path.ancestors().skip(1).take(2).filter(|own| exists(&own.join(COMMITTED))) {
        let lists_it = |holder: &Path| {
            let manifest = Manifest::read(holder).ok().flatten().unwrap_or_default();
            manifest.files.keys().any(|name| folder.join(name) == path)
        };
        if lists_it(&folder.join(COMMITTED)) || lists_it(folder) {
            finish_saving(&Path::new(".").join(folder))?;
        }
    }
    Ok(())
}

#[derive(Debug)]
enum Change {
    Remove(String),
    MoveIn(String),
}

/// The remaining removals and moves, in order.
fn changes(folder: &Path) -> io::Result<Vec<Change>> {
    let committed = folder.join(COMMITTED);
    let Some(next) = Manifest::read(&committed)? else { return Ok(Vec::new()) };
    let old = Manifest::read(folder)?.unwrap_or_default();
    let waiting = Vec::from_iter(next.files.keys().filter(|name| exists(&committed.join(name))));
    let is_movable =
        |name: &str| !has_blocked_parent(&committed, name) && old.has_room_for(folder, name);
    if let Some(name) = waiting.iter().find(|name| !is_movable(name)) {
        let path = folder.join(name);
        return Err(io::Error::other(format!("{} is in the way. Move it", path.display())));
    }
    let is_weights = |name: &String| name == WEIGHTS_FILE || name == SHARD_INDEX_FILE;
    let (weights, others): (Vec<_>, Vec<_>) = waiting.into_iter().cloned().partition(is_weights);
    let is_stale = |name: &&String| !next.files.contains_key(*name) && old.holds(folder, name);
    let mut stale = Vec::from_iter(old.files.keys().filter(is_stale).cloned());
    stale.sort_by_key(|name| !is_weights(name));
    let fits_old_weights =
        stale.is_empty() && others.iter().all(|name| old.files.get(name) == next.files.get(name));

    let leaving = weights.iter().filter(|name| !fits_old_weights && exists(&folder.join(name)));
    let mut changes = Vec::from_iter(leaving.cloned().chain(stale).map(Change::Remove));
    changes.extend(
        [others, weights, vec![MANIFEST_FILE.into()]].concat().into_iter().map(Change::MoveIn),
    );
    Ok(changes)
}

impl Change {
    fn apply(&self, folder: &Path) -> io::Result<()> {
        let (Self::Remove(name) | Self::MoveIn(name)) = self;
        let path = folder.join(name);
        let parent = path.parent().unwrap_or(folder);
        match self {
            Self::Remove(_) => fs::remove_file(&path)?,
            Self::MoveIn(_) => {
                fs::create_dir_all(parent)?;
                fs::rename(folder.join(COMMITTED).join(name), &path)?;
            }
        }
        platform().sync_folder(parent)?;
        // This removes a subfolder only if it is empty.
        for (end, _) in name.rmatch_indices('/') {
            let _ = fs::remove_dir(folder.join(&name[..end]));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::read_text;

    type Model = &'static [(&'static str, &'static str)];

    const OLD: Model = &[
        ("adapter/a.json", "old"),
        (WEIGHTS_FILE, "old"),
        ("same.txt", ""),
        ("schema.json", "old"),
    ];
    const NEW: Model =
        &[("extra/b.json", "new"), (WEIGHTS_FILE, "new"), ("same.txt", ""), ("schema.json", "new")];
    const NAMES: [&str; 5] =
        ["adapter/a.json", "extra/b.json", WEIGHTS_FILE, "same.txt", "schema.json"];

    fn stage(folder: &Path, model: Model) -> io::Result<Staging> {
        let staging = Staging::new(folder)?;
        for (name, content) in model {
            let path = staging.path().join(name);
            fs::create_dir_all(path.parent().unwrap())?;
            fs::write(path, content)?;
        }
        Ok(staging)
    }

    /// A folder as a kill would leave it after `count` changes, and whether any changes remain.
    fn killed_after(count: usize) -> io::Result<(tempfile::TempDir, bool)> {
        let folder = tempfile::tempdir()?;
        let old = stage(folder.path(), OLD)?;
        let manifest = old.manifest()?;
        old.commit(&manifest)?;
        let new = stage(folder.path(), NEW)?;
        assert!(is(folder.path(), OLD));
        new.commit_staged(&new.manifest()?)?;
        let changes = changes(folder.path())?;
        changes.iter().take(count).try_for_each(|change| change.apply(folder.path()))?;
        Ok((folder, count < changes.len()))
    }

    /// Whether the folder holds `model`, for a reader that does not finish an interrupted save.
    fn is(folder: &Path, model: Model) -> bool {
        NAMES.iter().all(|name| {
            let expected = model.iter().find(|(own, _)| own == name).map(|&(_, content)| content);
            fs::read_to_string(folder.join(name)).ok().as_deref() == expected
        })
    }

    #[test]
    fn after_a_kill_at_any_point_every_reader_gets_one_whole_model() -> io::Result<()> {
        for (count, first_read) in (0..).flat_map(|count| NAMES.map(|name| (count, name))) {
            let (folder, is_unfinished) = killed_after(count)?;
            let folder = folder.path();
            assert!(is(folder, OLD) || is(folder, NEW) || !folder.join(WEIGHTS_FILE).exists());

            let _ = read_text(&folder.join(first_read), 100);
            assert!(is(folder, NEW) && !folder.join("adapter").exists(), "{count}, {first_read}");
            assert!(Manifest::read(folder)?.unwrap().holds(folder, "extra/b.json"));
            if !is_unfinished {
                assert!(count > 5);
                break;
            }
        }
        Ok(())
    }

    #[test]
    fn a_file_that_came_after_the_kill_is_not_replaced() -> io::Result<()> {
        let (folder, _) = killed_after(1)?;
        let weights = folder.path().join(WEIGHTS_FILE);
        fs::write(&weights, "the user's")?;
        let refusal = read_text(&weights, 100).unwrap_err().to_string();
        assert!(refusal.contains("model.safetensors is in the way"), "{refusal}");
        assert_eq!(fs::read_to_string(weights)?, "the user's");
        Ok(())
    }

    #[test]
    fn a_manifest_cannot_name_a_file_outside_its_folder() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        for name in ["../notes.txt", "/notes.txt", ""] {
            Manifest { files: [(name.into(), "0".into())].into() }.write(folder.path())?;
            assert!(Manifest::read(folder.path()).unwrap_err().to_string().contains("damaged"));
        }
        Ok(())
    }
}
