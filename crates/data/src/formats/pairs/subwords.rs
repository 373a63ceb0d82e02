//! Sentence pairs as subwords of one vocabulary that both languages share.
//!
//! A record is the number of ids on each side (two `u32`), and then the ids without special tokens:
//! `u16` if the vocabulary allows it, else `u32`. The target's text follows if its ids may not
//! decode to it, because BLEU must be measured against the text in the file.

use serde::{Deserialize, Serialize};

use super::reader::{PairLayout, PairOptions, PairReader};
use super::{PairColumns, pair_builder_methods, teacher_forcing};
use crate::dataset::Source;
use crate::error::check_not_zero;
use crate::fingerprint::Fingerprint;
use crate::formats::{Scan, Scanner, impl_reader};
use crate::io::record_words;
use crate::tokenizers::UnknownCounts;
use crate::tokenizers::subword::{
    CorpusSample, Encoder, SCAN_CACHE_WORDS, check_vocabulary_limit, learn,
};
use crate::{DataError, Dataset, Example, Field, Files, IdLimits, Result, SubwordTokenizer};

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
    tokenizer: SubwordTokenizer,
    summary: SubwordSummary,
}

impl SubwordPairs {
    /// Scans a tab-separated file, or several [`Files`], with the default options.
    pub fn open(files: impl Into<Files>) -> Result<Self> {
        Self::builder().open(files)
    }

    /// One example for each pair, for teacher forcing. The inputs are the source's ids and the stop
    /// token, and the start token followed by the target's ids. The target is the target's ids and
    /// the stop token.
    pub fn examples(&self) -> Dataset {
        let largest = Some(self.tokenizer.len() as u32 - 1);
        let tokenizer = self.tokenizer.clone();
        let decode = move |record: &[u8]| Some(example(&parse(record, &tokenizer)?.0, &tokenizer));
        Dataset {
            id_limits: IdLimits::new([largest; 2], [largest]),
            unknown_target: self.tokenizer.unknown(),
            ..self.scan.examples(self.tokenizer.fingerprint(), decode)
        }
    }

    /// The references for BLEU: each source's ids, without special tokens, and its translation as
    /// in the file. `part` is the [`examples`](Self::examples), or a split of them. At most `count`
    /// pairs are taken, evenly spaced.
    pub fn references(&self, part: &Dataset, count: usize) -> Result<Vec<(Vec<u32>, String)>> {
        let mismatch =
            || DataError::bad_option("references", "the examples are not of these pairs");
        let Source::Indexed(part) = part.source()? else { return Err(mismatch()) };
        let count = count.min(part.len());
        let reference = |step: usize| {
            let index = (step as u128 * part.len() as u128 / count as u128) as usize;
            let origin = part.origin(index)?;
            if origin >= self.scan.records.len() {
                return Err(mismatch());
            }
            let record = self.scan.records.get(origin)?;
            let (sides, text) =
                parse(&record, &self.tokenizer).ok_or_else(DataError::changed_cache)?;
            if example(&sides, &self.tokenizer) != part.get(index)? {
                return Err(mismatch());
            }
            let [source, target] = sides;
            let text = if text.is_empty() { self.tokenizer.decode(&target)? } else { text.into() };
            Ok((source, text))
        };
        (0..count).map(reference).collect()
    }

    /// The vocabulary of both sides.
    pub fn tokenizer(&self) -> &SubwordTokenizer {
        &self.tokenizer
    }

    /// How many pairs were dropped for exceeding [`max_length`](SubwordPairsBuilder::max_length).
    pub fn too_long(&self) -> usize {
        self.summary.too_long
    }

    /// A few lines on what was read, to show before training.
    pub fn summary(&self) -> String {
        let vocabulary = format!("{} subwords", self.tokenizer.len());
        self.summary.reading.describe(self.scan.records.len(), &vocabulary)
    }
}

impl_reader!(SubwordPairs, SubwordPairsBuilder);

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
    pair_builder_methods!(SubwordPairs);

    /// The most ids to learn, the four special tokens and the 256 bytes included. Default: 32,000.
    pub fn vocabulary_limit(self, vocabulary_limit: usize) -> Self {
        Self { vocabulary_limit, ..self }
    }

    /// Uses this tokenizer, as a validation file or a saved model needs. A file that is mostly
    /// unknown to it is refused. Default: learn one from a fixed sample of both sides.
    pub fn tokenizer<'a>(self, tokenizer: impl Into<Option<&'a SubwordTokenizer>>) -> Self {
        Self { tokenizer: tokenizer.into().cloned(), ..self }
    }

    /// Drops pairs with more subwords than this on either side, with a warning. Default: 256.
    pub fn max_length(self, max_length: usize) -> Self {
        Self { max_length, ..self }
    }

    fn scan(&self, files: &[&Files]) -> Result<SubwordPairs> {
        check_not_zero("max length", self.max_length)?;
        let reader = PairReader::new(files, self.options)?;
        let tokenizer = self.tokenizer.clone().map_or_else(|| self.learn(files, &reader), Ok)?;
        let settings = tokenizer.fingerprint().text("subword pairs").number(self.max_length as u64);
        let settings = Some(settings.json(&self.options));
        let (scan, summary) = Scan::run(files, settings, self.skip_bad_rows, |scanner| {
            scan(&reader, &tokenizer, self.max_length, scanner)
        })?;
        Ok(SubwordPairs { scan, tokenizer, summary })
    }

    /// Uses a separate scan, so that a run that loads the tokenizer reuses the pairs' scan.
    fn learn(&self, files: &[&Files], reader: &PairReader) -> Result<SubwordTokenizer> {
        let limit = self.vocabulary_limit;
        check_vocabulary_limit(limit)?;
        let settings =
            Fingerprint::default().text("subwords").number(limit as u64).json(&self.options);
        let (learnt, ()) = Scan::run(files, Some(settings), self.skip_bad_rows, |scanner| {
            let mut sample = CorpusSample::new(&files[0].cache);
            reader.read(scanner, &mut |source, target, _| sample.add(source, target))?;
            if sample.is_empty() {
                return Ok(());
            }
            scanner.clear_warnings();
            scanner.records.push(learn(sample, limit)?.as_json().as_bytes(), 0)
        })?;
        SubwordTokenizer::from_json(&String::from_utf8_lossy(&learnt.records.get(0)?))
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct SubwordSummary {
    reading: PairLayout,
    too_long: usize,
}

fn scan(
    reader: &PairReader,
    tokenizer: &SubwordTokenizer,
    max_length: usize,
    scanner: &mut Scanner,
) -> Result<SubwordSummary> {
    let (mut encoder, is_narrow) =
        (Encoder::new(tokenizer, SCAN_CACHE_WORDS), is_narrow(tokenizer));
    let (mut source, mut target, mut record) = (Vec::new(), Vec::new(), Vec::new());
    let (mut too_long, mut unknown) = (0, <[UnknownCounts; 2]>::default());
    let reading = reader.read(scanner, &mut |source_text, target_text, scanner| {
        encoder.encode(source_text, &mut source)?;
        encoder.encode(target_text, &mut target)?;
        unknown[0].add(&source, tokenizer.unknown());
        unknown[1].add(&target, tokenizer.unknown());
        let longer = source.len().max(target.len());
        if longer > max_length {
            too_long += 1;
            return Ok(());
        }
        record.clear();
        record
            .extend([&source, &target].map(|ids| (ids.len() as u32).to_le_bytes()).as_flattened());
        let ids = source.iter().chain(&target);
        match is_narrow {
            true => ids.for_each(|&id| record.extend((id as u16).to_le_bytes())),
            false => ids.for_each(|id| record.extend(id.to_le_bytes())),
        }
        if !tokenizer.round_trips(&target) {
            record.extend(target_text.as_bytes());
        }
        scanner.records.push(&record, longer + 1)
    })?;
    reader.report_too_long(too_long, &format!("{max_length} subwords"), scanner)?;
    reader.check_sides(|side, name| unknown[side].check(&format!("{name} subwords")))?;
    if let Some(warning) = UnknownCounts::warning(&unknown) {
        scanner.warn(reader.path(), warning);
    }
    Ok(SubwordSummary { reading, too_long })
}

fn is_narrow(tokenizer: &SubwordTokenizer) -> bool {
    tokenizer.len() <= 1 << u16::BITS
}

/// The ids of both sides, and the target's text if the record has it.
fn parse<'a>(record: &'a [u8], tokenizer: &SubwordTokenizer) -> Option<([Vec<u32>; 2], &'a str)> {
    let (header, mut rest) = record.split_at_checked(2 * size_of::<u32>())?;
    let id_bytes = if is_narrow(tokenizer) { size_of::<u16>() } else { size_of::<u32>() };
    let mut sides = record_words(header).map(|count| {
        let ids = rest.split_off(..count as usize * id_bytes)?;
        Some(match is_narrow(tokenizer) {
            true => ids.as_chunks().0.iter().map(|&id| u32::from(u16::from_le_bytes(id))).collect(),
            false => record_words(ids).collect(),
        })
    });
    Some(([sides.next()??, sides.next()??], str::from_utf8(rest).ok()?))
}

fn example([source, target]: &[Vec<u32>; 2], tokenizer: &SubwordTokenizer) -> Example {
    let (start, stop) = (tokenizer.start_id(), tokenizer.stop_id());
    teacher_forcing(Field::id_sequence([source, &[stop][..]].concat()), target, start, stop)
}
