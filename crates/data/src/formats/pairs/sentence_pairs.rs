//! Scanned sentence pairs, and the options of their scan.

use std::fmt;

use super::reader::{PairOptions, PairReader};
use super::scan::{PairExamples, Summary, scan};
use super::{MaxLength, PairColumns};
use crate::fingerprint::Fingerprint;
use crate::formats::{Job, Scan};
use crate::{CharacterVocabulary, Dataset, Files, IdLimits, PairVocabularies, Result};

/// Sentences and their translations, for a character-level model. They stay on disk.
///
/// ```
/// # use tealight_data::{Files, SentencePairs};
/// let pairs = SentencePairs::open(Files::from_text("No.\tNein.\nYes.\tJa.\tfurther columns"))?;
///
/// assert_eq!(pairs.examples().len(), Some(2));
/// assert_eq!(pairs.vocabularies().source().len(), 4 + ".NYeos".len());
/// # Ok::<(), tealight_data::DataError>(())
/// ```
#[derive(Clone)]
pub struct SentencePairs {
    scan: Scan,
    summary: Summary,
    vocabularies: PairVocabularies,
}

impl SentencePairs {
    /// Scans a tab-separated file, or several [`Files`], with the default options.
    pub fn open(files: impl Into<Files>) -> Result<Self> {
        Self::builder().open(files)
    }

    /// Options for the scan, and the way to read parallel files.
    pub fn builder() -> SentencePairsBuilder {
        SentencePairsBuilder::default()
    }

    /// One example for each pair, for teacher forcing. The inputs are the source's ids, and the
    /// start mark followed by the target's ids. The target is those ids followed by the stop mark.
    pub fn examples(&self) -> Dataset {
        let vocabularies = self.vocabularies().clone();
        let largest = |side: &CharacterVocabulary| Some(side.len() as u32 - 1);
        let (source, target) = (largest(vocabularies.source()), largest(vocabularies.target()));
        let view = Fingerprint::default().json(&vocabularies);
        let examples = PairExamples { records: self.scan.records.clone(), vocabularies };
        let dataset = self.scan.dataset(examples, view);
        let dataset = dataset.with_unknown_target(Some(CharacterVocabulary::UNKNOWN));
        dataset.with_id_limits(IdLimits::new([source, target], [target]))
    }

    /// The characters of both sides.
    pub fn vocabularies(&self) -> &PairVocabularies {
        &self.vocabularies
    }

    /// The characters in the longest sentence kept, on either side.
    pub fn longest(&self) -> usize {
        self.summary.longest
    }

    /// How many pairs were dropped for passing [`max_length`](SentencePairsBuilder::max_length).
    pub fn too_long(&self) -> usize {
        self.summary.too_long
    }

    /// How many bad lines were skipped.
    pub fn skipped_rows(&self) -> usize {
        self.scan.skipped_rows
    }

    /// A few lines on what was read, to show before training.
    pub fn summary(&self) -> String {
        let (sources, targets) =
            (self.vocabularies.source().len(), self.vocabularies.target().len());
        let vocabulary =
            format!("{sources} ids for source characters, {targets} for target characters");
        self.summary.reading.describe(self.scan.records.len(), &vocabulary)
    }

    /// The warnings that the scan printed to standard error.
    pub fn warnings(&self) -> &[String] {
        &self.scan.warnings
    }
}

impl fmt::Debug for SentencePairs {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let len = self.scan.records.len();
        formatter.debug_struct("SentencePairs").field("len", &len).finish_non_exhaustive()
    }
}

/// The options of [`SentencePairs`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SentencePairsBuilder {
    options: PairOptions,
    max_length: Option<MaxLength>,
    vocabularies: Option<PairVocabularies>,
    skip_bad_rows: bool,
}

impl SentencePairsBuilder {
    /// Reads only the first `count` pairs, before any is dropped for its length. Default: all.
    pub fn samples(mut self, count: impl Into<Option<usize>>) -> Self {
        self.options.samples = count.into();
        self
    }

    /// Drops pairs with a longer side, and says how many. Default: keep all.
    pub fn max_length(self, max_length: impl Into<Option<MaxLength>>) -> Self {
        Self { max_length: max_length.into(), ..self }
    }

    /// Uses these vocabularies, as a validation file or a saved model needs. Pairs of which they
    /// lack most characters on a side are refused. Default: learn them from the pairs that are kept.
    pub fn vocabularies(self, vocabularies: &PairVocabularies) -> Self {
        Self { vocabularies: Some(vocabularies.clone()), ..self }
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

    /// Scans lines of source, tab, target. Further columns and blank lines are ignored.
    pub fn open(&self, files: impl Into<Files>) -> Result<SentencePairs> {
        self.scan(&[&files.into()])
    }

    /// Scans files in which line *n* of one translates line *n* of the other. A pair with a blank
    /// side is dropped. Lists of files are matched one to one.
    pub fn open_parallel(
        &self,
        sources: impl Into<Files>,
        targets: impl Into<Files>,
    ) -> Result<SentencePairs> {
        self.scan(&[&sources.into(), &targets.into()])
    }

    fn scan(&self, files: &[&Files]) -> Result<SentencePairs> {
        let max_length = self.max_length.map(MaxLength::checked).transpose()?;
        let reader = PairReader::new(files, self.options)?;
        let recipe = Fingerprint::default().text("pairs").json(&(self.options, max_length));
        let job = Job { files, recipe: Some(recipe), skip_bad_rows: self.skip_bad_rows };
        let (scan, summary) = job.run(|scanner| scan(&reader, max_length, scanner))?;
        let [sources, targets] = &summary.characters;
        let learnt = || PairVocabularies::new(sources.vocabulary(), targets.vocabulary());
        let vocabularies = self.vocabularies.clone().unwrap_or_else(learnt);
        reader.check_sides(|side, name| {
            let vocabulary = [vocabularies.source(), vocabularies.target()][side];
            summary.characters[side].check_known(vocabulary, &format!("{name} characters"))
        })?;
        Ok(SentencePairs { scan, summary, vocabularies })
    }
}
