//! Reading, replacing and locking files, in ways that hold on every system.

mod manifest;
mod staging;

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use crate::platform;
use encoding_rs::{Encoding, UTF_8};
pub use manifest::{MANIFEST_FILE, Manifest, checksum};
pub use staging::{Staging, WEIGHTS_FILE, finish_saving};

use crate::Bytes;

/// How the name of a file starts while it is being written.
pub const PARTIAL_PREFIX: &str = ".tealight-partial-";

/// The largest file of settings, such as a `config.json`.
pub const SETTINGS_LIMIT_BYTES: usize = 64 << 20;

/// Opens a file to read, and gives its size. A pipe could wait for ever, and a device never end.
///
/// If the file is part of a model whose saving was cut short, that is finished first.
pub fn open_plain_file(path: &Path) -> io::Result<(File, u64)> {
    staging::finish_saving_before(path)?;
    open_as_it_is(path)
}

fn open_as_it_is(path: &Path) -> io::Result<(File, u64)> {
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

/// All of a file in UTF-8 or, after its byte-order mark, UTF-16. One over the limit is not read.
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

/// Has `write` fill a new file, syncs it, and only then gives it its name, so that a crash leaves
/// the old one or the new one. `failed` words the system's errors.
pub fn write_in_one_step<E>(
    path: &Path,
    failed: impl Fn(io::Error) -> E,
    write: impl FnOnce(&mut File) -> Result<(), E>,
) -> Result<(), E> {
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder).map_err(&failed)?;
    // Created as any other file is: a temporary file would be readable by its owner alone.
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

/// Opens or makes a file that exists only to be locked. It is not truncated, because on Windows
/// another's lock forbids changes.
pub fn open_lock_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).open(path)
}
