//! Weight files. Safetensors are read and written a few MiB at a time. PyTorch's are only read.

mod base;
mod error;
mod names;
mod pytorch;
mod read;
mod source;
mod stack;
mod write;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

pub use base::BaseIdentity;
pub use error::FileError;
pub use names::Rename;
pub(crate) use names::{OWN_NAMES_KEY, renamed};
pub use read::TensorFile;
use stack::Stack;
use tealight_core::internal::ParameterExt;
use tealight_core::{ErrorKind, Parameter, Result};
use tealight_sys::write_atomically;
pub use write::Entry;
use write::ReadValues;
pub(crate) use write::Sink;

/// The metadata key of a saved model's format version. Files from PyTorch have none.
pub(crate) const VERSION_KEY: &str = "tealight_model";
const VERSION: &str = "1";
/// The version of a saved model that leaves out its base.
const VERSION_WITH_BASE: &str = "2";

/// The header starts with the checksum, so that it can be found without trusting anything else.
const CHECKSUM_START: &str = r#"{"__metadata__":{"checksum":""#;
/// The checksum field's value while the checksum is computed.
const BLANK_CHECKSUM: &str = "0000000000000000";
/// The size of the field that gives the header's length.
const LENGTH_BYTES: usize = 8;
/// The format's own limit.
const HEADER_LIMIT_BYTES: u64 = 100_000_000;
const LFS_POINTER_START: &[u8; LENGTH_BYTES] = b"version ";
const PIECE_BYTES: usize = 1 << 20;

/// Replaces a file atomically with what `write` writes: a crash leaves the old file or the new one.
pub fn replace_file(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    write_atomically(path, FileError::io("write", path), write)
}

/// Writes a saved model with every weight.
pub(crate) fn save(parameters: &[(String, Parameter)], path: &Path) -> Result<()> {
    save_with(parameters, &|parameter, sink| parameter.read_pieces(sink), &[], path)
}

/// Writes a saved model that names its base, if it has one, and holds the other weights.
pub fn save_without_base(parameters: &[(String, Parameter)], path: &Path) -> Result<()> {
    if BaseIdentity::file_at(parameters, path).is_some() {
        return Err(ErrorKind::File.error(format!(
            "{} holds the model's frozen base, and would lose it. Save to another file",
            path.display()
        )));
    }
    let base = BaseIdentity::of(parameters)?.map(|base| base.to_metadata());
    let version = base.as_ref().map(|_| VERSION_WITH_BASE);
    let metadata = [(BaseIdentity::KEY, base.as_deref()), (VERSION_KEY, version)];
    let read = |parameter: &Parameter, sink: Sink<'_>| parameter.read_pieces(sink);
    save_with(&BaseIdentity::others(parameters), &read, &metadata, path)
}

/// As [`save`], with the values that `read` gives, and with the `extra` metadata that is `Some`.
pub(crate) fn save_with(
    parameters: &[(String, Parameter)],
    read: ReadValues<'_>,
    extra: &[(&str, Option<&str>)],
    path: &Path,
) -> Result<()> {
    let stacks = Stack::all(parameters);
    let entries = stacks.iter().map(|stack| (stack.name.into(), Entry::Stack(stack, read)));
    // `transformers` refuses a file without `format`.
    let mut metadata = BTreeMap::from([("format", "pt"), (VERSION_KEY, VERSION)]);
    metadata.extend(extra.iter().filter_map(|&(key, value)| Some((key, value?))));
    TensorFile::write(path, &metadata, &Vec::from_iter(entries), false)
}

pub(crate) fn load(parameters: &[(String, Parameter)], path: &Path) -> Result<()> {
    let file = TensorFile::open_model(path)?.named_for("", parameters);
    let parameters = &file.expect_base("", parameters)?;
    let stacks = Stack::all(parameters);
    let shapes = Vec::from_iter(stacks.iter().map(|stack| (stack.name, stack.shape())));
    file.expect_shapes("", &shapes)?;
    parameters.iter().try_for_each(|(name, parameter)| file.attach_replaceable(name, parameter))
}
