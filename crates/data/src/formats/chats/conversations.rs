//! The scanned examples, which are read from disk one at a time.

use std::ops::Range;
use std::sync::Arc;

use super::preview::marked;
use super::record::Record;
use super::writer::Totals;
use crate::dataset::{Indexed, Selection, Subset, sample};
use crate::fingerprint::Fingerprint;
use crate::formats::{RecordExamples, Scan};
use crate::io::{IndexWriter, MemoryCharge};
use crate::{
    ChatFormat, DataError, Dataset, Files, HoldOut, IdLimits, PretrainedTokenizer, Result,
};

/// What a scan leaves in memory: the compiled template, and the tables that the tokenizer's
/// patterns build as they run. It is counted for a cached scan too.
const SCAN_BYTES: usize = 1 << 20;

/// Conversations or texts to fine-tune a language model on, kept on disk as ids. Cloning is cheap.
///
/// It reads JSON Lines, a JSON array, CSV, TSV and, with the `parquet` feature, Parquet, whose rows
/// have `messages`, ShareGPT's `conversations`, Alpaca's `instruction` and `output`, `prompt` and
/// `completion`, or `text`. Any other file is plain text.
///
/// ```no_run
/// # use tealight_data::{ChatFormat, Chats};
/// let format = ChatFormat::load("models/SmolLM2-135M-Instruct")?;
/// let (train, validation) = Chats::open("chats.jsonl", &format)?.split(0.05)?;
/// println!("{}", train.first_example()?);
/// # Ok::<(), tealight_data::DataError>(())
/// ```
#[derive(Clone)]
pub struct Chats {
    pub(super) scan: Scan,
    /// The scan's examples, or after a split some of them.
    part: Arc<dyn Indexed>,
    fingerprint: Fingerprint,
    tokenizer: PretrainedTokenizer,
    totals: Totals,
    is_running_text: bool,
    _charge: Arc<MemoryCharge>,
}

/// A prompt, and the answer that the data has for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reference {
    /// The ids to generate from.
    pub prompt: Vec<u32>,
    /// The text that the model is trained to write.
    pub answer: String,
    /// The answer's length, with the token that ends it.
    pub answer_tokens: usize,
}

impl Reference {
    /// Whether `generated` is the answer, apart from white space at the ends.
    pub fn is_exact_match(&self, generated: &str) -> bool {
        generated.trim() == self.answer.trim()
    }
}

impl Chats {
    /// Scans with the default options.
    pub fn open(files: impl Into<Files>, format: &ChatFormat) -> Result<Self> {
        Self::builder().open(files, format)
    }

    pub(super) fn new(
        scan: Scan,
        tokenizer: &PretrainedTokenizer,
        totals: Totals,
        is_running_text: bool,
    ) -> Self {
        let decode = |bytes: &[u8]| Some(Record::from_bytes(bytes)?.example());
        Self {
            part: Arc::new(RecordExamples { records: scan.records.clone(), decode }),
            fingerprint: scan.records.fingerprint(),
            scan,
            tokenizer: tokenizer.clone(),
            totals,
            is_running_text,
            _charge: Arc::new(MemoryCharge::new(SCAN_BYTES)),
        }
    }

    /// The number of examples. A row can give several.
    pub fn len(&self) -> usize {
        self.part.len()
    }

    /// Whether there is no example, as in an empty part of a split.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the files have prompts with answers, and not only text.
    pub fn has_answers(&self) -> bool {
        self.totals.has_answers
    }

    /// How many rows were left out for [`max_length`](super::ChatsBuilder::max_length).
    pub fn too_long(&self) -> usize {
        self.totals.too_long
    }

    /// The special tokens that the files' examples hold, in order of id.
    pub fn special_ids(&self) -> Vec<u32> {
        self.totals.special_ids.iter().copied().collect()
    }

    /// The input is a sequence of ids. The target has, for each of them, the next id if the model
    /// should learn to write it, and otherwise [`IGNORED_LABEL`](tealight_core::IGNORED_LABEL).
    pub fn examples(&self) -> Dataset {
        let largest = self.totals.largest_id;
        let whole =
            Subset { parent: self.part.clone(), selection: Selection::Range(0..self.len()) };
        let (cache, id_limits) = (self.scan.cache.clone(), IdLimits::new([largest], [largest]));
        Dataset { cache, id_limits, ..Dataset::indexed(whole, self.fingerprint) }
    }

    /// Splits into a training part and a `held_out` share: a fixed random sample of the rows, or
    /// the end of plain text. A row's examples are never in both parts.
    pub fn split(&self, held_out: impl Into<HoldOut>) -> Result<(Self, Self)> {
        let (rows, cache) = (self.row_count()?, &self.scan.cache);
        let share = held_out.into().fraction_of(rows);
        let [_, chosen] =
            sample(rows, |range: Range<usize>| Ok(vec![0; range.len()]), share, cache)?;
        let (mut sides, mut next) = ([IndexWriter::new(cache), IndexWriter::new(cache)], 0);
        self.each_record(|index, row, _| {
            if self.is_running_text {
                return sides[usize::from(row + chosen.len() >= rows)].push(index);
            }
            let upcoming = |next| (next < chosen.len()).then(|| chosen.get(next)).transpose();
            next += usize::from(upcoming(next)?.is_some_and(|held_out| held_out < row));
            sides[usize::from(upcoming(next)? == Some(row))].push(index)
        })?;
        let fingerprint = self.fingerprint.text("split").number(chosen.len() as u64);
        let part = |indices: IndexWriter, side| {
            indices
                .finish()
                .map(|indices| self.subset(Selection::List(indices), fingerprint.number(side)))
        };
        let [kept, held_out] = sides;
        Ok((part(kept, 0)?, part(held_out, 1)?))
    }

    /// The first `rows` rows, or all if there are fewer.
    pub fn take(&self, rows: usize) -> Result<Self> {
        let (mut end, mut started) = (0, 0);
        while end < self.len() {
            started += usize::from(self.record(end)?.starts_row);
            if started > rows {
                let fingerprint = self.fingerprint.text("take").number(end as u64);
                return Ok(self.subset(Selection::Range(0..end), fingerprint));
            }
            end += 1;
        }
        Ok(self.clone())
    }

    /// The last answer of each example, with its prompt, for exact match. At most `count` examples
    /// are taken, evenly spaced. A text has no answer, and gives none.
    pub fn references(&self, count: usize) -> Result<Vec<Reference>> {
        let (count, mut references) = (count.min(self.len()), Vec::new());
        for step in 0..count {
            let index = (step as u128 * self.len() as u128 / count as u128) as usize;
            let Record { mut ids, trained, has_answers, .. } = self.record(index)?;
            if let Some(span) = trained.last().filter(|_| has_answers) {
                let answer = self.tokenizer.decode(&ids[span.start..span.end - 1])?;
                ids.truncate(span.start);
                references.push(Reference { prompt: ids, answer, answer_tokens: span.len() });
            }
        }
        Ok(references)
    }

    /// The first example as the model sees it, with the trained parts between `⟦` and `⟧`. Long
    /// parts are shortened, and control characters other than line ends are escaped.
    pub fn first_example(&self) -> Result<String> {
        if self.is_empty() { Ok(String::new()) } else { marked(&self.record(0)?, &self.tokenizer) }
    }

    /// A few lines on what was read, to show before training.
    pub fn summary(&self) -> Result<String> {
        let (mut rows, mut tokens, mut trained, mut longest) = (0, 0, 0, 0);
        self.each_record(|_, row, record| {
            (rows, tokens, longest) = (row + 1, tokens + record.len(), longest.max(record.len()));
            trained += record.trained.iter().map(ExactSizeIterator::len).sum::<usize>();
            Ok(())
        })?;
        let mut lines = format!("examples: {}, from ", self.len());
        if !self.is_running_text {
            lines += &format!("{rows} rows of ");
        }
        lines += &self.totals.layouts.join("; ");
        lines += &format!(
            "\ntokens: {tokens}, of which {trained} are trained. The longest example has {longest}"
        );
        let (too_long, bad) = (self.too_long(), self.skipped_rows());
        if too_long + bad > 0 {
            lines += &format!("\nrows left out: {too_long} too long, {bad} bad");
        }
        if !self.totals.ignored_keys.is_empty() {
            let keys = Vec::from_iter(self.totals.ignored_keys.iter().map(String::as_str));
            lines += &format!("\nkeys that are ignored: {}", keys.join(", "));
        }
        Ok(lines)
    }

    fn subset(&self, selection: Selection, fingerprint: Fingerprint) -> Self {
        let part = Arc::new(Subset { parent: self.part.clone(), selection });
        Self { part, fingerprint, ..self.clone() }
    }

    fn record(&self, index: usize) -> Result<Record> {
        let bytes = self.scan.records.get(self.part.origin(index)?)?;
        Record::from_bytes(&bytes).ok_or_else(DataError::changed_cache)
    }

    fn row_count(&self) -> Result<usize> {
        (0..self.len()).map(|index| Ok(usize::from(self.record(index)?.starts_row))).sum()
    }

    /// Calls `receive` with each example's index, its row's number and its record.
    fn each_record(
        &self,
        mut receive: impl FnMut(usize, usize, &Record) -> Result<()>,
    ) -> Result<()> {
        let mut row = 0;
        (0..self.len()).try_for_each(|index| {
            let record = self.record(index)?;
            row += usize::from(record.starts_row && index > 0);
            receive(index, row, &record)
        })
    }
}
