//! Reading, replacing and locking files, portably.

mod manifest;
mod staging;
mod unnamed;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
pub use manifest::{MANIFEST_FILE, Manifest, checksum};
pub use staging::{SHARD_INDEX_FILE, Staging, WEIGHTS_FILE, finish_saving};
pub use unnamed::UnnamedFile;

use crate::{Bytes, platform};

/// The prefix of a file's name while it is being written.
pub const PARTIAL_PREFIX: &str = ".tealight-partial-";

/// The largest file of settings, such as a `config.json`.
pub const SETTINGS_LIMIT_BYTES: usize = 64 << 20;

/// Opens a regular file and returns its size. Pipes and devices are refused, because reading them
/// might never end.
///
/// If the file belongs to a model whose saving was interrupted, the saving is finished first.
pub fn open_plain_file(path: &Path) -> io::Result<(File, u64)> {
    staging::finish_saving_before(path)?;
    open_regular_file(path)
}

fn open_regular_file(path: &Path) -> io::Result<(File, u64)> {
    let kind = fs::metadata(path)?.file_type();
    if kind.is_dir() {
        return Err(io::Error::other("this is a folder. Name a file in it"));
    }
    if !kind.is_file() {
        return Err(io::Error::other("this is a pipe or a device. Save its content to a file"));
    }
    let file = File::open(path)?;
    let bytes = file.metadata()?.len();
    Ok((file, bytes))
}

/// Reads a file as UTF-8, or as UTF-16 if it has that byte-order mark. Refuses one over the limit.
pub fn read_text(path: &Path, limit_bytes: usize) -> io::Result<String> {
    let invalid = |problem: String| io::Error::new(io::ErrorKind::InvalidData, problem);
    let (file, size) = open_plain_file(path)?;
    if size > limit_bytes as u64 {
        return Err(invalid(format!(
            "it has {size} bytes, and the limit for such a file is {}. Check that it is the right one",
            Bytes(limit_bytes)
        )));
    }
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size as usize)?;
    file.take(size).read_to_end(&mut bytes)?;
    let (encoding, mark_bytes) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark_bytes..]);
    text.map(String::from)
        .ok_or_else(|| invalid(format!("this is no text in {}. Save it as UTF-8", encoding.name())))
}

/// Calls `write` on a temporary file, syncs it and renames it to `path`, so that a crash leaves
/// either the old file or the new one. `failed` converts I/O errors.
pub fn write_atomically<E>(
    path: &Path,
    failed: impl Fn(io::Error) -> E,
    write: impl FnOnce(&mut File) -> Result<(), E>,
) -> Result<(), E> {
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder).map_err(&failed)?;
    // Use the default permissions: `tempfile`'s would make the file readable by its owner alone.
    let partial = tempfile::Builder::new()
        .prefix(PARTIAL_PREFIX)
        .make_in(folder, |path| File::create_new(path));
    let mut partial = partial.map_err(&failed)?;
    write(partial.as_file_mut())?;
    platform().sync_file(partial.as_file()).map_err(&failed)?;
    // On Windows `persist` cannot replace a file that is open, as a loaded model's is.
    fs::rename(partial.path(), path).map_err(&failed)?;
    partial.disable_cleanup(true);
    platform().sync_folder(folder).map_err(failed)
}

/// Opens or creates a lock file. It is not truncated, because Windows forbids that while another
/// process holds the lock.
pub fn open_lock_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).open(path)
}
