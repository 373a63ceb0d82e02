//! The options of a scan into subwords.

use super::scan::scan;
use crate::fingerprint::Fingerprint;
use crate::formats::Job;
use crate::formats::pairs::{PairColumns, PairOptions, PairReader};
use crate::tokenizers::subword::learn::{SMALLEST_VOCABULARY, learn};
use crate::tokenizers::subword::sample::Sample;
use crate::{DataError, Files, Result, SubwordPairs, SubwordTokenizer};

/// A sample has too few words to fill more.
const LARGEST_VOCABULARY: usize = 1 << 20;

/// The options of [`SubwordPairs`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SubwordPairsBuilder {
    vocabulary_limit: usize,
    tokenizer: Option<SubwordTokenizer>,
    options: PairOptions,
    max_length: usize,
    skip_bad_rows: bool,
}

impl Default for SubwordPairsBuilder {
    fn default() -> Self {
        Self {
            vocabulary_limit: 32_000,
            tokenizer: None,
            options: PairOptions::default(),
            max_length: 256,
            skip_bad_rows: false,
        }
    }
}

impl SubwordPairsBuilder {
    /// The most ids to learn, the four marks and the 256 bytes included. Default: 32,000.
    pub fn vocabulary_limit(self, vocabulary_limit: usize) -> Self {
        Self { vocabulary_limit, ..self }
    }

    /// Uses this tokenizer, as a validation file or a saved model needs. Pairs of which it lacks
    /// most are refused. Default: learn one from a fixed sample of both sides.
    pub fn tokenizer<'a>(self, tokenizer: impl Into<Option<&'a SubwordTokenizer>>) -> Self {
        Self { tokenizer: tokenizer.into().cloned(), ..self }
    }

    /// Reads only the first `count` pairs, before any is dropped for its length. Default: all.
    pub fn samples(mut self, count: impl Into<Option<usize>>) -> Self {
        self.options.samples = count.into();
        self
    }

    /// Drops pairs with more subwords than this on either side, and says how many. Default: 256.
    pub fn max_length(self, max_length: usize) -> Self {
        Self { max_length, ..self }
    }

    /// The columns of the source and the target. Default: the first two, and a file is refused if
    /// it has more and one of the two holds ids.
    pub fn columns(mut self, columns: impl Into<Option<PairColumns>>) -> Self {
        self.options.columns = columns.into();
        self
    }

    /// Whether cells are quoted as a spreadsheet saves them, or quotation marks are text. Default:
    /// each file shows which.
    pub fn quoted(mut self, quoted: impl Into<Option<bool>>) -> Self {
        self.options.quoted = quoted.into();
        self
    }

    /// Whether to skip and count bad lines, and not stop at the first. Default: `false`.
    pub fn skip_bad_rows(self, skip_bad_rows: bool) -> Self {
        Self { skip_bad_rows, ..self }
    }

    /// Scans lines of source, tab, target, as [`SentencePairs`](crate::SentencePairs) reads them.
    pub fn open(&self, files: impl Into<Files>) -> Result<SubwordPairs> {
        self.scan(&[&files.into()])
    }

    /// Scans files in which line *n* of one translates line *n* of the other. A pair with a blank
    /// side is dropped. Lists of files are matched one to one.
    pub fn open_parallel(
        &self,
        sources: impl Into<Files>,
        targets: impl Into<Files>,
    ) -> Result<SubwordPairs> {
        self.scan(&[&sources.into(), &targets.into()])
    }

    fn scan(&self, files: &[&Files]) -> Result<SubwordPairs> {
        if self.max_length == 0 {
            return Err(DataError::bad_option("max length", "is 0, but must be at least 1"));
        }
        let reader = PairReader::new(files, self.options)?;
        let tokenizer = self.tokenizer.clone().map_or_else(|| self.learn(files, &reader), Ok)?;
        let recipe = tokenizer.fingerprint().text("subword pairs").number(self.max_length as u64);
        let job = self.job(files, recipe);
        let (scan, summary) =
            job.run(|scanner| scan(&reader, &tokenizer, self.max_length, scanner))?;
        Ok(SubwordPairs::new(scan, tokenizer, summary))
    }

    /// A scan of its own, so that the one of the pairs also serves once the tokenizer is loaded.
    fn learn(&self, files: &[&Files], reader: &PairReader) -> Result<SubwordTokenizer> {
        let limit = self.vocabulary_limit;
        if !(SMALLEST_VOCABULARY..=LARGEST_VOCABULARY).contains(&limit) {
            let problem = format!(
                "is {limit}, but must be from {SMALLEST_VOCABULARY}, for the marks and the bytes, \
                 to {LARGEST_VOCABULARY}"
            );
            return Err(DataError::bad_option("vocabulary limit", problem));
        }
        let recipe = Fingerprint::default().text("subwords").number(limit as u64);
        let (learnt, ()) = self.job(files, recipe).run(|scanner| {
            let mut sample = Sample::new(&files[0].cache);
            reader.read(scanner, &mut |source, target, _| sample.add(source, target))?;
            if sample.is_empty() {
                return Ok(());
            }
            scanner.keep_quiet();
            scanner.records.push(learn(sample, limit)?.as_json().as_bytes(), 0)
        })?;
        SubwordTokenizer::from_json(&String::from_utf8_lossy(&learnt.records.get(0)?))
    }

    fn job<'a>(&self, files: &'a [&'a Files], recipe: Fingerprint) -> Job<'a> {
        Job { files, recipe: Some(recipe.json(&self.options)), skip_bad_rows: self.skip_bad_rows }
    }
}
