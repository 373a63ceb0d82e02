//! Finds the pictures under a folder, in an order that depends only on their names.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use tealight_picture::{has_picture_ending, is_picture};
use tealight_sys::open_plain_file;

use crate::{DataError, Result};

/// What systems and archivers leave beside pictures, apart from names that start with a dot.
const SYSTEM_NAMES: [&str; 6] =
    ["__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir", "$RECYCLE.BIN", "System Volume Information"];

/// One level of a folder, sorted and without hidden names.
#[derive(Default)]
pub(super) struct Contents {
    pub folders: Vec<PathBuf>,
    /// With those that cannot be read, and links that lead nowhere.
    pub pictures: Vec<PathBuf>,
    pub other_files: usize,
}

impl Contents {
    pub fn of(folder: &Path) -> Result<Self> {
        let failed = |cause| DataError::io("read", folder, cause);
        let entries = folder.read_dir().map_err(failed)?.map(|entry| Ok(entry?.file_name()));
        let mut names = entries.collect::<std::io::Result<Vec<_>>>().map_err(failed)?;
        names.sort();
        let mut contents = Self::default();
        for path in names.into_iter().filter(|name| !is_hidden(name)).map(|own| folder.join(own)) {
            match fs::metadata(&path) {
                Ok(found) if found.is_dir() => contents.folders.push(path),
                Ok(_) if !holds_picture(&path) => contents.other_files += 1,
                _ => contents.pictures.push(path),
            }
        }
        Ok(contents)
    }
}

/// Whether a file is meant as a picture, by its name or its content.
pub(super) fn holds_picture(path: &Path) -> bool {
    has_picture_ending(path)
        || open_plain_file(path).is_ok_and(|(file, _)| is_picture(path, &mut BufReader::new(file)))
}

/// Calls `receive` with each picture at any depth, and returns the number of other files.
///
/// Links are followed, but a folder is read once, and a link to a folder above is passed over.
pub(super) fn walk(folder: &Path, receive: &mut dyn FnMut(PathBuf) -> Result<()>) -> Result<usize> {
    let real =
        |path: &Path| path.canonicalize().map_err(|cause| DataError::io("open", path, cause));
    let top = real(folder)?;
    // If `folder` is a link, the folders above it are not those above its target.
    let link = folder.parent().filter(|_| folder.is_symlink());
    let link = link.map(|parent| real(&Path::new(".").join(parent))).transpose()?;
    let (mut waiting, mut seen, mut other_files) = (vec![folder.to_owned()], HashSet::new(), 0);
    while let Some(folder) = waiting.pop() {
        let own = real(&folder)?;
        let is_above = own != top && link.iter().chain([&top]).any(|path| path.starts_with(&own));
        if is_above || !seen.insert(own) {
            continue;
        }
        let Contents { folders, pictures, other_files: others } = Contents::of(&folder)?;
        pictures.into_iter().try_for_each(&mut *receive)?;
        waiting.extend(folders.into_iter().rev());
        other_files += others;
    }
    Ok(other_files)
}

fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
        || SYSTEM_NAMES.iter().any(|known| name.eq_ignore_ascii_case(known))
}
