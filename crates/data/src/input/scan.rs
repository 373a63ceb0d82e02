//! Runs a reader's scan, or finds it in the cache.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Files, LineReader};
use crate::dataset::Indexed;
use crate::fingerprint::Fingerprint;
use crate::storage::{Cache, RecordWriter, Records};
use crate::{DataError, Dataset, Result};

/// Smaller inputs are scanned in a few milliseconds, and are not worth a file in the cache.
const SMALLEST_CACHED_BYTES: u64 = 256 << 10;

/// What a scan has to tell the user. It is saved, so that a cached scan tells the same.
#[derive(Default, Serialize, Deserialize)]
struct Notes {
    /// By the file's place among the inputs, as the same content may come back under another name.
    warnings: BTreeMap<usize, String>,
}

/// What a reader has in hand while it scans.
pub(crate) struct Scanner<'a> {
    pub records: &'a mut RecordWriter,
    inputs: Vec<&'a Path>,
    notes: Notes,
}

impl Scanner<'_> {
    /// Takes note of how a file, now read, was decoded.
    pub fn close(&mut self, lines: &LineReader) {
        let place = self.inputs.iter().position(|path| *path == lines.path());
        self.notes.warnings.extend(place.zip(lines.warning()));
    }
}

/// A finished scan.
#[derive(Clone)]
pub(crate) struct Scan {
    pub records: Arc<Records>,
    pub warnings: Vec<String>,
    cache: Cache,
}

impl Scan {
    /// Gives what `scan` makes of `files`. The `recipe` must cover every option that changes it.
    ///
    /// The files are hashed whole: sizes and times miss a quick edit, and differ between copies.
    pub fn run<S: Serialize + DeserializeOwned>(
        files: &[&Files],
        recipe: Fingerprint,
        scan: impl FnOnce(&mut Scanner) -> Result<S>,
    ) -> Result<(Self, S)> {
        let inputs = || files.iter().flat_map(|files| &files.inputs).map(|input| &*input.path);
        let (fingerprint, size) = hash(files, recipe)?;
        let key =
            files.iter().fold(fingerprint, |key, files| key.number(files.line_limit_bytes as u64));
        let key = (size >= SMALLEST_CACHED_BYTES).then_some(key);
        let cache = files[0].cache.clone();
        let (records, (summary, notes)): (_, (S, Notes)) = match key.and_then(|key| cache.load(key))
        {
            Some(saved) => saved,
            None => cache.build(key, |records| {
                let mut scanner =
                    Scanner { records, inputs: inputs().collect(), notes: Notes::default() };
                let summary = scan(&mut scanner)?;
                // Otherwise new content would be saved under the old content's name.
                if hash(files, recipe)?.0.value() != fingerprint.value() {
                    return Err(files[0].unusable("changed during the scan. Try again when done"));
                }
                Ok((summary, scanner.notes))
            })?,
        };
        let warnings: Vec<_> = (inputs().enumerate())
            .filter_map(|(place, path)| {
                Some(format!("{} {}", path.display(), notes.warnings.get(&place)?))
            })
            .collect();
        for warning in &warnings {
            // A closed standard error is no reason to stop.
            let _ = writeln!(std::io::stderr(), "warning: {warning}");
        }
        Ok((Self { records: Arc::new(records), warnings, cache }, summary))
    }

    /// A data set over this scan. The `view` must cover all that `source` adds to the records.
    pub fn dataset(&self, source: impl Indexed + 'static, view: Fingerprint) -> Dataset {
        Dataset::indexed(source, self.records.fingerprint().number(view.value()))
            .with_cache(&self.cache)
    }
}

/// The recipe with the files' content, and their size in bytes.
fn hash(files: &[&Files], recipe: Fingerprint) -> Result<(Fingerprint, u64)> {
    let (mut fingerprint, mut size) = (recipe, 0);
    for files in files {
        if files.inputs.is_empty() {
            return Err(DataError::bad_option("files", "the list is empty. Name at least one"));
        }
        fingerprint = fingerprint.number(files.inputs.len() as u64);
        for input in &files.inputs {
            match input.hash_into(&mut fingerprint)? {
                0 => return Err(DataError::bad_file(&input.path, "the file is empty")),
                bytes => size += bytes,
            }
        }
    }
    Ok((fingerprint, size))
}
