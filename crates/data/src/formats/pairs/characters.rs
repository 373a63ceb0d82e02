//! Sentence pairs as characters.
//!
//! A record is the source, a NUL and the target, in UTF-8. That is the most compact form of a
//! character's id, and it lets one pass both write the pairs and learn their vocabularies.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::reader::{PairLayout, PairOptions, PairReader};
use super::{PairColumns, pair_builder_methods, teacher_forcing};
use crate::fingerprint::Fingerprint;
use crate::formats::{Scan, Scanner, impl_reader};
use crate::tokenizers::character::{CharacterCounter, CharacterCounts};
use crate::{
    CharacterVocabulary, DataError, Dataset, Example, Field, Files, IdLimits, PairVocabularies,
    Result,
};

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
    summary: CharacterSummary,
    vocabularies: PairVocabularies,
}

impl SentencePairs {
    /// Scans a tab-separated file, or several [`Files`], with the default options.
    pub fn open(files: impl Into<Files>) -> Result<Self> {
        Self::builder().open(files)
    }

    /// One example for each pair, for teacher forcing. The inputs are the source's ids, and the
    /// start token followed by the target's ids. The target is the target's ids and the stop token.
    pub fn examples(&self) -> Dataset {
        let vocabularies = self.vocabularies().clone();
        let largest = |side: &CharacterVocabulary| Some(side.len() as u32 - 1);
        let (source, target) = (largest(vocabularies.source()), largest(vocabularies.target()));
        let view = Fingerprint::default().json(&vocabularies);
        Dataset {
            id_limits: IdLimits::new([source, target], [target]),
            unknown_target: Some(CharacterVocabulary::UNKNOWN),
            ..self.scan.examples(view, move |record| decode(record, &vocabularies))
        }
    }

    /// The characters of both sides.
    pub fn vocabularies(&self) -> &PairVocabularies {
        &self.vocabularies
    }

    /// The characters in the longest sentence kept, on either side.
    pub fn longest(&self) -> usize {
        self.summary.longest
    }

    /// How many pairs were dropped for exceeding [`max_length`](SentencePairsBuilder::max_length).
    pub fn too_long(&self) -> usize {
        self.summary.too_long
    }

    /// A few lines on what was read, to show before training.
    pub fn summary(&self) -> String {
        let (sources, targets) =
            (self.vocabularies.source().len(), self.vocabularies.target().len());
        let vocabulary =
            format!("{sources} ids for source characters, {targets} for target characters");
        self.summary.reading.describe(self.scan.records.len(), &vocabulary)
    }
}

impl_reader!(SentencePairs, SentencePairsBuilder);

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
    pair_builder_methods!(SentencePairs);

    /// Drops the pairs that have a side longer than this, with a warning. Default: keep all.
    pub fn max_length(self, max_length: impl Into<Option<MaxLength>>) -> Self {
        Self { max_length: max_length.into(), ..self }
    }

    /// Uses these vocabularies, as a validation file or a saved model needs. A file is refused if
    /// most characters on a side are unknown. Default: learn them from the pairs that are kept.
    pub fn vocabularies(self, vocabularies: &PairVocabularies) -> Self {
        Self { vocabularies: Some(vocabularies.clone()), ..self }
    }

    fn scan(&self, files: &[&Files]) -> Result<SentencePairs> {
        let max_length = self.max_length.map(MaxLength::checked).transpose()?;
        let reader = PairReader::new(files, self.options)?;
        let settings = Fingerprint::default().text("pairs").json(&(self.options, max_length));
        let (scan, summary) = Scan::run(files, Some(settings), self.skip_bad_rows, |scanner| {
            scan(&reader, max_length, scanner)
        })?;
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

#[derive(Clone, Debug, Serialize, Deserialize)]
struct CharacterSummary {
    reading: PairLayout,
    /// The character counts of the sources and of the targets.
    characters: [CharacterCounts; 2],
    /// The characters on the longer side of the longest pair kept.
    longest: usize,
    too_long: usize,
}

fn scan(
    reader: &PairReader,
    max_length: Option<MaxLength>,
    scanner: &mut Scanner,
) -> Result<CharacterSummary> {
    let limit = match max_length {
        None => usize::MAX,
        Some(MaxLength::Characters(limit)) => limit,
        Some(MaxLength::Percentile(percent)) => percentile_length(reader, percent, scanner)?,
    };
    let (mut sources, mut targets) = (CharacterCounter::default(), CharacterCounter::default());
    let (mut record, mut longest, mut too_long) = (String::new(), 0, 0);
    let reading = reader.read(scanner, &mut |source, target, scanner| {
        let (source_length, target_length) = (source.chars().count(), target.chars().count());
        if source_length.max(target_length) > limit {
            too_long += 1;
            return Ok(());
        }
        longest = longest.max(source_length).max(target_length);
        sources.add(source);
        targets.add(target);
        record.clear();
        record.extend([source, "\0", target]);
        scanner.records.push(record.as_bytes(), source_length.max(target_length + 1))
    })?;
    reader.report_too_long(too_long, &format!("{limit} characters"), scanner)?;
    let characters = [sources.finish(), targets.finish()];
    Ok(CharacterSummary { reading, characters, longest, too_long })
}

/// Makes an extra pass to find the smallest length that covers `percent` of the pairs.
fn percentile_length(reader: &PairReader, percent: f64, scanner: &mut Scanner) -> Result<usize> {
    let mut counts = BTreeMap::<usize, usize>::new();
    reader.read(scanner, &mut |source, target, _| {
        *counts.entry(source.chars().count().max(target.chars().count())).or_default() += 1;
        Ok(())
    })?;
    scanner.reset_skipped_rows();
    let (wanted, mut covered) = (counts.values().sum::<usize>() as f64 * percent / 100.0, 0);
    let found = counts.into_iter().find(|(_, count)| {
        covered += count;
        covered as f64 >= wanted
    });
    Ok(found.map_or(usize::MAX, |(length, _)| length))
}

fn decode(record: &[u8], vocabularies: &PairVocabularies) -> Option<Example> {
    let (source, target) = str::from_utf8(record).ok()?.split_once('\0')?;
    let source = Field::id_sequence(Vec::from_iter(vocabularies.source().ids(source)));
    let target = Vec::from_iter(vocabularies.target().ids(target));
    Some(teacher_forcing(source, &target, CharacterVocabulary::START, CharacterVocabulary::STOP))
}

/// The most characters on the longer side of a pair. Parses from `60` or `99%`.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub enum MaxLength {
    /// This many characters.
    Characters(usize),
    /// The smallest length that keeps this percentage of the pairs: above 0, up to 100.
    Percentile(f64),
}

impl MaxLength {
    fn checked(self) -> Result<Self> {
        match self {
            Self::Characters(1..) => Ok(self),
            Self::Percentile(percent) if percent > 0.0 && percent <= 100.0 => Ok(self),
            Self::Characters(count) => Err(bad_max_length(&count.to_string())),
            Self::Percentile(percent) => Err(bad_max_length(&format!("{percent}%"))),
        }
    }
}

impl From<usize> for MaxLength {
    fn from(characters: usize) -> Self {
        Self::Characters(characters)
    }
}

impl FromStr for MaxLength {
    type Err = DataError;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().map(Self::Percentile),
            None => text.trim().parse().ok().map(Self::Characters),
        };
        parsed.ok_or_else(|| bad_max_length(text))?.checked()
    }
}

fn bad_max_length(given: &str) -> DataError {
    let problem =
        format!("cannot be {given:?}. Give a count of characters, as 60, or a percentile, as 99%");
    DataError::bad_option("max length", problem)
}
