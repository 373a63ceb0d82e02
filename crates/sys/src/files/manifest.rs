//! The list of files that a run has saved, which tells a later run which files it may replace.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufReader, Read, Write};
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{SETTINGS_LIMIT_BYTES, open_regular_file, write_atomically};

/// The manifest's name in a run's folder.
pub const MANIFEST_FILE: &str = ".tealight.json";
const FORMAT: &str = "tealight-folder-1";

/// The files of a saved model.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manifest {
    /// Each file's checksum, by its path in the folder with `/` as the separator.
    pub files: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: String,
    #[serde(default)]
    files: BTreeMap<String, String>,
}

impl Manifest {
    /// Reads the manifest of `folder`, if it has one.
    pub fn read(folder: &Path) -> io::Result<Option<Self>> {
        let path = folder.join(MANIFEST_FILE);
        let refusal = |problem: String| io::Error::other(format!("{}: {problem}", path.display()));
        let damaged = |cause: String| refusal(format!("{cause}. It is damaged: delete it"));
        let file = match open_regular_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(|cause| refusal(cause.to_string()))?.0,
        };
        let Stored { format, files } =
            serde_json::from_reader(BufReader::new(file.take(SETTINGS_LIMIT_BYTES as u64)))
                .map_err(|cause| damaged(cause.to_string()))?;
        if format != FORMAT {
            return Err(refusal(format!(
                "its format is {format}, and this tealight reads {FORMAT}. Upgrade tealight"
            )));
        }
        let is_inside = |name: &str| {
            let mut parts = Path::new(name).components();
            !name.is_empty() && parts.all(|part| matches!(part, Component::Normal(_)))
        };
        match files.keys().find(|name| !is_inside(name)) {
            Some(name) => Err(damaged(format!("{name:?} is not in its folder"))),
            None => Ok(Some(Self { files })),
        }
    }

    /// Replaces the manifest of `folder` atomically.
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        let stored = Stored { format: FORMAT.into(), files: self.files.clone() };
        let json = serde_json::to_string_pretty(&stored)?;
        let path = folder.join(MANIFEST_FILE);
        write_atomically(&path, |cause| cause, |file| writeln!(file, "{json}"))
    }

    /// Whether the file of this name is still as it was saved.
    pub fn holds(&self, folder: &Path, name: &str) -> bool {
        let is_same =
            |listed: &String| checksum(&folder.join(name)).is_ok_and(|found| found == *listed);
        !has_blocked_parent(folder, name) && self.files.get(name).is_some_and(is_same)
    }

    /// Whether writing `name` would replace nothing, or only an unchanged file of this manifest.
    pub fn has_room_for(&self, folder: &Path, name: &str) -> bool {
        let is_free = !has_blocked_parent(folder, name) && !exists(&folder.join(name));
        is_free || self.holds(folder, name)
    }
}

/// Unlike `Path::exists`, this is true of a dangling link.
pub(super) fn exists(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}

/// Whether a file, or a link that may lead out of `folder`, is where a subfolder should be.
pub(super) fn has_blocked_parent(folder: &Path, name: &str) -> bool {
    let subfolders = name.match_indices('/').map(|(end, _)| folder.join(&name[..end]));
    subfolders.filter_map(|path| fs::symlink_metadata(path).ok()).any(|found| !found.is_dir())
}

/// XXH3-64 of a file's content, or of a link's target path.
pub fn checksum(path: &Path) -> io::Result<String> {
    let digest = match fs::read_link(path) {
        Ok(target) => xxh3_64(target.as_os_str().as_encoded_bytes()),
        Err(_) => {
            let (file, mut hasher) = (open_regular_file(path)?.0, Xxh3::new());
            io::copy(&mut BufReader::with_capacity(1 << 16, file), &mut hasher)?;
            hasher.digest()
        }
    };
    Ok(format!("{digest:016x}"))
}
