//! Matches a decoder's parameters with a folder's tensors. None may be missing or left over.

use std::collections::BTreeSet;
use std::iter::zip;
use std::path::Path;

use tealight_core::{Error, ErrorKind, Parameter, Result};
use tealight_nn::{Adapters, Module, TensorFile};

use super::Decoder;
use crate::pretrained::WeightFiles;

const EMBEDDING: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";
/// Old files store the frequencies, which follow from the configuration.
const FREQUENCIES: &str = ".rotary_emb.inv_freq";
const LISTED_PROBLEMS: usize = 4;
/// Two tables are compared this many elements at a time.
const COMPARED: usize = 1 << 16;

/// A tensor in its file.
pub(super) struct Stored<'a> {
    pub file: &'a TensorFile,
    pub name: String,
}

/// A tied table may be stored under either of its names.
pub(super) fn embedding(files: &WeightFiles) -> Option<Stored<'_>> {
    find(files, EMBEDDING).or_else(|| find(files, HEAD))
}

fn find<'a>(files: &'a WeightFiles, name: &str) -> Option<Stored<'a>> {
    files.file_of(name).map(|file| Stored { file, name: name.into() })
}

/// Each parameter that is no adapter, with its tensor.
pub(super) fn match_all<'a>(
    model: &Decoder,
    files: &'a WeightFiles,
    folder: &Path,
) -> Result<Vec<(Parameter, Stored<'a>)>> {
    let is_tied = model.config().is_tied();
    let is_explained = |name: &str| name.ends_with(FREQUENCIES) || (is_tied && name == HEAD);
    let mut unexplained = BTreeSet::from_iter(files.names().filter(|name| !is_explained(name)));
    let (mut matched, mut problems) = (Vec::new(), Vec::new());
    for (name, parameter) in model.named_parameters() {
        if Adapters::is_adapter(&name) {
            continue;
        }
        unexplained.remove(name.as_str());
        let stored =
            if is_tied && name == EMBEDDING { embedding(files) } else { find(files, &name) };
        let Some(stored) = stored else {
            problems.push(format!("`{name}` is missing"));
            continue;
        };
        let (found, shape) =
            (stored.file.shape(&stored.name).unwrap_or_default(), parameter.shape());
        if found == shape {
            // Refuses a tensor that holds no floats.
            stored.file.read_range(&stored.name, 0, &mut [])?;
            matched.push((parameter, stored));
        } else {
            problems.push(format!("`{name}` is {found:?}, not {shape:?}"));
        }
    }
    problems.extend(unexplained.iter().map(|name| format!("`{name}` has no place in the model")));
    if let Some(more @ 1..) = problems.len().checked_sub(LISTED_PROBLEMS) {
        problems.splice(LISTED_PROBLEMS.., [format!("and {more} more")]);
    }
    match problems.is_empty() {
        true => Ok(matched),
        false => Err(mismatch(
            folder,
            &problems.join("; "),
            "Use the config.json that came with these weights",
        )),
    }
}

/// Some files store a tied table twice. If the two differ, tying them would discard one.
pub(super) fn expect_one_table(files: &WeightFiles, folder: &Path) -> Result<()> {
    let (Some(embedding), Some(head)) = (files.file_of(EMBEDDING), files.file_of(HEAD)) else {
        return Ok(());
    };
    let shape = embedding.shape(EMBEDDING).unwrap_or_default();
    let (mut is_same, len) = (head.shape(HEAD) == Some(shape), shape.iter().product::<usize>());
    let (mut ours, mut theirs, mut start) = (vec![0.0; COMPARED], vec![0.0; COMPARED], 0);
    while is_same && start < len {
        let count = COMPARED.min(len - start);
        embedding.read_range(EMBEDDING, start, &mut ours[..count])?;
        head.read_range(HEAD, start, &mut theirs[..count])?;
        is_same = zip(&ours, &theirs).all(|(one, other)| one.to_bits() == other.to_bits());
        start += count;
    }
    is_same.then_some(()).ok_or_else(|| {
        let problem =
            format!("`tie_word_embeddings` is on, but `{HEAD}` differs from `{EMBEDDING}`");
        mismatch(folder, &problem, "If the two were trained apart, set it to false")
    })
}

fn mismatch(folder: &Path, problem: &str, advice: &str) -> Error {
    let folder = folder.display();
    ErrorKind::File
        .error(format!("the weights in {folder} do not fit the configuration: {problem}. {advice}"))
}
