//! Runs a reader's scan, or finds it in the cache.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tealight_sys::platform;

use crate::dataset::Indexed;
use crate::fingerprint::Fingerprint;
use crate::io::{Cache, RecordWriter, Records, note_start};
use crate::{DataError, Dataset, Example, Files, Result};

/// Smaller inputs are scanned in a few milliseconds, and are not worth a file in the cache.
const SMALLEST_CACHED_BYTES: u64 = 256 << 10;
/// A wide table could have one for each column.
const MOST_WARNINGS: usize = 100;

/// What a scan has to tell the user. It is saved, so that a cached scan tells the same. Files go
/// by their place among the inputs, as the same content may come back under another name.
#[derive(Default, Serialize, Deserialize)]
struct Notes {
    warnings: Vec<(usize, String)>,
    skipped_rows: usize,
    first_skipped: Option<(usize, String)>,
}

impl Notes {
    fn messages(&self, paths: &[&Path]) -> Vec<String> {
        let name = |place: usize| paths.get(place).unwrap_or(&paths[0]).display();
        let warnings = self.warnings.iter().map(|(place, text)| format!("{} {text}", name(*place)));
        let skipped = self.first_skipped.iter().map(|(place, cause)| {
            format!(
                "bad rows skipped: {}. The first is {}, {cause}",
                self.skipped_rows,
                name(*place)
            )
        });
        warnings.chain(skipped).collect()
    }
}

/// What a reader has in hand while it scans.
pub(crate) struct Scanner<'a> {
    pub records: &'a mut RecordWriter,
    paths: &'a [&'a Path],
    skip_bad_rows: bool,
    notes: Notes,
}

impl Scanner<'_> {
    /// Keeps a warning, which follows the file's name in a sentence.
    pub fn warn(&mut self, path: &Path, warning: String) {
        let entry = (self.place(path), warning);
        let warnings = &mut self.notes.warnings;
        match warnings.len() {
            _ if warnings.contains(&entry) => {}
            ..MOST_WARNINGS => warnings.push(entry),
            MOST_WARNINGS => warnings.push((entry.0, "has more to warn of than is shown".into())),
            _ => {}
        }
    }

    /// Fails on a bad row, or counts it if such rows are to be skipped.
    pub fn reject(&mut self, path: &Path, line: u64, problem: String) -> Result<()> {
        if !self.skip_bad_rows {
            return Err(DataError::BadRow { path: path.to_owned(), line, problem });
        }
        self.notes.skipped_rows += 1;
        if self.notes.first_skipped.is_none() {
            self.notes.first_skipped = Some((self.place(path), format!("line {line}: {problem}")));
        }
        Ok(())
    }

    /// Forgets all that there was to tell, because another scan of the same files will tell it.
    pub fn keep_quiet(&mut self) {
        self.notes = Notes::default();
    }

    /// Forgets the rows skipped so far, before another pass meets them again.
    pub fn start_again(&mut self) {
        self.notes.skipped_rows = 0;
    }

    fn check_not_empty(&self, files: &Files) -> Result<()> {
        match &self.notes.first_skipped {
            _ if self.records.len() > 0 => Ok(()),
            Some((_, cause)) => Err(files.unusable(format!("every row is bad, as at {cause}"))),
            None => Err(files.unusable("there are no rows of data")),
        }
    }

    fn place(&self, path: &Path) -> usize {
        self.paths.iter().position(|known| *known == path).unwrap_or(0)
    }
}

/// What to scan, and how.
pub(crate) struct Job<'a> {
    /// The main files, whose cache is used, and then any that go with them.
    pub files: &'a [&'a Files],
    /// Covers every option that changes the result; `None` if it is not to be cached.
    pub recipe: Option<Fingerprint>,
    pub skip_bad_rows: bool,
}

impl Job<'_> {
    /// Gives the records that `scan` writes, and the summary that it returns.
    pub fn run<S: Serialize + DeserializeOwned>(
        &self,
        scan: impl FnOnce(&mut Scanner) -> Result<S>,
    ) -> Result<(Scan, S)> {
        let inputs = self.files.iter().flat_map(|files| &files.inputs);
        let paths: Vec<&Path> = inputs.map(|input| &*input.path).collect();
        let (hash, size) = self.hash()?;
        let key = (self.recipe.is_some() && size >= SMALLEST_CACHED_BYTES).then_some(hash);
        if key.is_some() {
            note_start();
        }
        let (files, skip_bad_rows) = (self.files[0], self.skip_bad_rows);
        let build = |records: &mut RecordWriter| {
            let mut scanner =
                Scanner { records, paths: &paths, skip_bad_rows, notes: Notes::default() };
            let summary = scan(&mut scanner)?;
            scanner.check_not_empty(files)?;
            // Otherwise new content would be saved under the old content's name.
            if self.hash()?.0.value() != hash.value() {
                return Err(
                    files.unusable("it changed during the scan. Try again once it is whole")
                );
            }
            Ok((summary, scanner.notes))
        };
        let (records, (summary, notes)) = files.cache.load_or_build(key, build)?;
        platform().release_freed_memory();
        let warnings = notes.messages(&paths);
        warnings.iter().for_each(tealight_sys::warn);
        let (records, cache) = (Arc::new(records), files.cache.clone());
        Ok((Scan { records, warnings, skipped_rows: notes.skipped_rows, cache }, summary))
    }

    /// A hash of the recipe and the files, and their size in bytes. The files are hashed whole:
    /// sizes and times miss a quick edit, and differ between copies.
    fn hash(&self) -> Result<(Fingerprint, u64)> {
        let mut hash = self.recipe.unwrap_or_default().number(self.skip_bad_rows.into());
        let mut size = 0;
        for files in self.files {
            let Some(first) = files.inputs.first() else {
                return Err(DataError::bad_option("files", "the list is empty. Name at least one"));
            };
            hash = hash.number(files.inputs.len() as u64).number(first.line_limit_bytes as u64);
            for input in &files.inputs {
                match input.hash_into(&mut hash)? {
                    0 => return Err(DataError::bad_file(&input.path, "the file is empty")),
                    bytes => size += bytes,
                }
            }
        }
        Ok((hash, size))
    }
}

/// A finished scan.
#[derive(Clone)]
pub(crate) struct Scan {
    pub records: Arc<Records>,
    pub warnings: Vec<String>,
    pub skipped_rows: usize,
    pub cache: Cache,
}

impl Scan {
    /// A data set over this scan. The `view` must cover all that `source` adds to the records.
    pub fn dataset(&self, source: impl Indexed + 'static, view: Fingerprint) -> Dataset {
        let fingerprint = self.records.fingerprint().number(view.value());
        Dataset { cache: self.cache.clone(), ..Dataset::indexed(source, fingerprint) }
    }

    /// A [`dataset`](Self::dataset) with one example for each record: see [`RecordExamples`].
    pub fn examples(
        &self,
        view: Fingerprint,
        decode: impl Fn(&[u8]) -> Option<Example> + Send + Sync + 'static,
    ) -> Dataset {
        self.dataset(RecordExamples { records: self.records.clone(), decode }, view)
    }
}

/// One example for each record. A record's tag must be its example's [`Example::tokens`].
pub(super) struct RecordExamples<F> {
    pub records: Arc<Records>,
    /// Returns `None` for a damaged record.
    pub decode: F,
}

impl<F: Fn(&[u8]) -> Option<Example> + Send + Sync> Indexed for RecordExamples<F> {
    fn len(&self) -> usize {
        self.records.len()
    }

    fn get(&self, index: usize) -> Result<Example> {
        (self.decode)(&self.records.get(index)?).ok_or_else(DataError::changed_cache)
    }

    fn lengths(&self, range: Range<usize>) -> Result<Vec<usize>> {
        self.records.tags(range)
    }
}
