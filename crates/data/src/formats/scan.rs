//! Runs a reader's scan, or finds it in the cache.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tealight_sys::platform;

use crate::dataset::Indexed;
use crate::fingerprint::Fingerprint;
use crate::io::{Cache, RecordWriter, Records, record_baseline};
use crate::{DataError, Dataset, Example, Files, Result};

/// Smaller inputs are scanned in a few milliseconds, and are not worth a file in the cache.
const SMALLEST_CACHED_BYTES: u64 = 256 << 10;
/// A wide table could have a warning for each column.
const MOST_WARNINGS: usize = 100;

/// A scan's warnings, saved so that a cached scan repeats them. Files are identified by their index
/// among the inputs, because the same content may come back under another name.
#[derive(Default, Serialize, Deserialize)]
struct ScanLog {
    warnings: Vec<(usize, String)>,
    skipped_rows: usize,
    first_skipped: Option<(usize, String)>,
}

impl ScanLog {
    fn messages(&self, paths: &[&Path]) -> Vec<String> {
        let name = |index: usize| paths.get(index).unwrap_or(&paths[0]).display();
        let warnings = self.warnings.iter().map(|(index, text)| format!("{} {text}", name(*index)));
        let skipped = self.first_skipped.iter().map(|(index, cause)| {
            let count = self.skipped_rows;
            format!("bad rows skipped: {count}. The first is {}, {cause}", name(*index))
        });
        warnings.chain(skipped).collect()
    }
}

/// Where a reader puts its records, warnings and bad rows during a scan.
pub(super) struct Scanner<'a> {
    pub records: &'a mut RecordWriter,
    paths: &'a [&'a Path],
    skip_bad_rows: bool,
    log: ScanLog,
}

impl Scanner<'_> {
    /// Adds a warning, worded to follow the file's name in a sentence.
    pub fn warn(&mut self, path: &Path, warning: String) {
        let entry = (self.input_index(path), warning);
        let warnings = &mut self.log.warnings;
        match warnings.len() {
            _ if warnings.contains(&entry) => {}
            ..MOST_WARNINGS => warnings.push(entry),
            MOST_WARNINGS => warnings.push((entry.0, "has more warnings than are shown".into())),
            _ => {}
        }
    }

    /// Fails on a bad row, or counts it if such rows are to be skipped.
    pub fn reject(&mut self, path: &Path, line: u64, problem: String) -> Result<()> {
        if !self.skip_bad_rows {
            return Err(DataError::BadRow { path: path.to_owned(), line, problem });
        }
        self.log.skipped_rows += 1;
        if self.log.first_skipped.is_none() {
            let cause = format!("line {line}: {problem}");
            self.log.first_skipped = Some((self.input_index(path), cause));
        }
        Ok(())
    }

    /// Discards the warnings and skipped rows, because another scan of the files will report them.
    pub fn clear_warnings(&mut self) {
        self.log = ScanLog::default();
    }

    /// Resets the count of skipped rows before another pass over the same files.
    pub fn reset_skipped_rows(&mut self) {
        self.log.skipped_rows = 0;
    }

    fn check_not_empty(&self, files: &Files) -> Result<()> {
        match &self.log.first_skipped {
            _ if self.records.len() > 0 => Ok(()),
            Some((_, cause)) => Err(files.unusable(format!("every row is bad, as at {cause}"))),
            None => Err(files.unusable("there are no rows of data")),
        }
    }

    fn input_index(&self, path: &Path) -> usize {
        self.paths.iter().position(|known| *known == path).unwrap_or(0)
    }
}

/// A finished scan.
#[derive(Clone)]
pub(super) struct Scan {
    pub records: Arc<Records>,
    pub warnings: Vec<String>,
    pub skipped_rows: usize,
    pub cache: Cache,
}

impl Scan {
    /// Runs `scan`, or loads its result from the cache: its records, and the summary it returns.
    ///
    /// `files` are the main files, whose cache is used, and then any that go with them. `settings`
    /// hashes the format's name and every option that changes the result. `None` means no caching.
    pub fn run<S: Serialize + DeserializeOwned>(
        files: &[&Files],
        settings: Option<Fingerprint>,
        skip_bad_rows: bool,
        scan: impl FnOnce(&mut Scanner) -> Result<S>,
    ) -> Result<(Self, S)> {
        let inputs = files.iter().flat_map(|files| &files.inputs);
        let paths: Vec<&Path> = inputs.map(|input| &*input.path).collect();
        let options = settings.unwrap_or_default().number(skip_bad_rows.into());
        let (hash, size) = hash_files(files, options)?;
        let key = (settings.is_some() && size >= SMALLEST_CACHED_BYTES).then_some(hash);
        if key.is_some() {
            record_baseline();
        }
        let main = files[0];
        let build = |records: &mut RecordWriter| {
            let mut scanner =
                Scanner { records, paths: &paths, skip_bad_rows, log: ScanLog::default() };
            let summary = scan(&mut scanner)?;
            scanner.check_not_empty(main)?;
            // Otherwise new content would be saved under the old content's name.
            if hash_files(files, options)?.0.value() != hash.value() {
                return Err(main.unusable("it changed during the scan. Try again once it is whole"));
            }
            Ok((summary, scanner.log))
        };
        let (records, (summary, log)) = main.cache.load_or_build(key, build)?;
        platform().release_freed_memory();
        let warnings = log.messages(&paths);
        warnings.iter().for_each(tealight_sys::warn);
        let (records, cache) = (Arc::new(records), main.cache.clone());
        Ok((Self { records, warnings, skipped_rows: log.skipped_rows, cache }, summary))
    }

    /// A data set over this scan. `view` must hash everything that `source` adds to the records.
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

/// Returns `hash` with the files added, and their size in bytes. The files are hashed whole:
/// sizes and times miss a quick edit, and differ between copies.
fn hash_files(all: &[&Files], mut hash: Fingerprint) -> Result<(Fingerprint, u64)> {
    let mut size = 0;
    for files in all {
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
