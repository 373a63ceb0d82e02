//! Scanned pairs of subword ids.

mod builder;
mod scan;

use std::fmt;

pub use self::builder::SubwordPairsBuilder;
use self::scan::{SubwordExamples, Summary};
use crate::dataset::{Indexed, Source};
use crate::formats::Scan;
use crate::{DataError, Dataset, Files, IdLimits, Result, SubwordTokenizer};

/// Sentences and their translations, as ids of one vocabulary of subwords. They stay on disk.
///
/// ```
/// # use tealight_data::{Files, SubwordPairs};
/// let pairs = SubwordPairs::open(Files::from_text("a hand\teine Hand\na band\teine Band"))?;
/// let tokenizer = pairs.tokenizer();
///
/// assert_eq!(tokenizer.encode("eine")?.len(), 1);
/// assert_eq!(tokenizer.decode(&tokenizer.encode("Any text, 你好")?)?, "Any text, 你好");
/// # Ok::<(), tealight_data::DataError>(())
/// ```
#[derive(Clone)]
pub struct SubwordPairs {
    scan: Scan,
    all: SubwordExamples,
    summary: Summary,
}

impl SubwordPairs {
    /// Scans a tab-separated file, or several [`Files`], with the default options.
    pub fn open(files: impl Into<Files>) -> Result<Self> {
        Self::builder().open(files)
    }

    /// Options for the scan, and the way to read parallel files.
    pub fn builder() -> SubwordPairsBuilder {
        SubwordPairsBuilder::default()
    }

    fn new(scan: Scan, tokenizer: SubwordTokenizer, summary: Summary) -> Self {
        Self { all: SubwordExamples { records: scan.records.clone(), tokenizer }, scan, summary }
    }

    /// One example for each pair, for teacher forcing. The inputs are the source's ids followed by
    /// the stop mark, and the start mark followed by the target's ids. The target is those ids
    /// followed by the stop mark.
    pub fn examples(&self) -> Dataset {
        let largest = Some(self.tokenizer().len() as u32 - 1);
        let examples = self.scan.dataset(self.all.clone(), self.tokenizer().fingerprint());
        let examples = examples.with_unknown_target(self.tokenizer().unknown());
        examples.with_id_limits(IdLimits::new([largest; 2], [largest]))
    }

    /// What to measure a translator by: each source's ids, without marks, and its translation as
    /// the file has it. `part` is the [`examples`](Self::examples), or a split of them. If it has
    /// more than `count`, so many are taken at even steps.
    pub fn references(&self, part: &Dataset, count: usize) -> Result<Vec<(Vec<u32>, String)>> {
        let foreign = || DataError::bad_option("references", "the examples are not of these pairs");
        let Source::Indexed(part) = part.source()? else { return Err(foreign()) };
        let count = count.min(part.len());
        let reference = |step: usize| {
            let index = (step as u128 * part.len() as u128 / count as u128) as usize;
            let origin = part.origin(index)?;
            if origin >= self.all.len() || self.all.get(origin)? != part.get(index)? {
                return Err(foreign());
            }
            self.all.reference(origin)
        };
        (0..count).map(reference).collect()
    }

    /// The vocabulary of both sides.
    pub fn tokenizer(&self) -> &SubwordTokenizer {
        &self.all.tokenizer
    }

    /// How many pairs were dropped for passing [`max_length`](SubwordPairsBuilder::max_length).
    pub fn too_long(&self) -> usize {
        self.summary.too_long
    }

    /// How many bad lines were skipped.
    pub fn skipped_rows(&self) -> usize {
        self.scan.skipped_rows
    }

    /// A few lines on what was read, to show before training.
    pub fn summary(&self) -> String {
        self.summary
            .reading
            .describe(self.all.len(), &format!("{} subwords", self.tokenizer().len()))
    }

    /// The warnings that the scan printed to standard error.
    pub fn warnings(&self) -> &[String] {
        &self.scan.warnings
    }
}

impl fmt::Debug for SubwordPairs {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SubwordPairs").field("len", &self.all.len()).finish_non_exhaustive()
    }
}
