//! The scanned questions, which are read from disk one at a time.

use std::ops::Range;
use std::sync::Arc;

use super::{Question, SlidingWindows};
use crate::dataset::sample;
use crate::fingerprint::Fingerprint;
use crate::formats::Scan;
use crate::io::{IndexWriter, Indices, quoted};
use crate::{DataError, Dataset, Files, HoldOut, Result};

/// Questions in the form of SQuAD 1.1 or 2.0, kept on disk. Cloning is cheap.
///
/// It reads the official JSON, the flat JSON Lines that `datasets` exports and, with the `parquet`
/// feature, the hub's Parquet. `answer_start` counts characters. An answer that is a few characters
/// from there is repaired, with a warning. Only one of a question's answers need be in its context.
///
/// ```
/// # use tealight_data::{Files, Squad};
/// let squad = Squad::open(Files::from_text(
///     r#"{"id": "1", "context": "Café 😀 won", "question": "What did it do?",
///         "answers": {"text": ["won"], "answer_start": [7]}}"#,
/// ))?;
/// assert!(squad.question(0)?.is_exact_match("Won!"));
/// # Ok::<(), tealight_data::DataError>(())
/// ```
#[derive(Clone)]
pub struct Squad {
    pub(super) scan: Scan,
    pub(super) files: Files,
    /// Which of the scan's questions these are, after a split.
    pub(super) selection: Option<Arc<Indices>>,
    pub(super) fingerprint: Fingerprint,
    pub(super) has_unanswerable: bool,
}

impl Squad {
    /// Scans with the default options.
    pub fn open(files: impl Into<Files>) -> Result<Self> {
        Self::builder().open(files)
    }

    /// The number of questions.
    pub fn len(&self) -> usize {
        self.selection.as_ref().map_or(self.scan.records.len(), |selection| selection.len())
    }

    /// Whether there is no question, as in an empty part of a split.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the files have questions without an answer, as SQuAD 2.0 does.
    pub fn has_unanswerable(&self) -> bool {
        self.has_unanswerable
    }

    /// Reads one question.
    pub fn question(&self, index: usize) -> Result<Question> {
        if index >= self.len() {
            let len = self.len();
            return Err(DataError::shape(format!("there is no question {index} among {len}")));
        }
        let record = self.scan.records.get(self.in_scan(index)?)?;
        serde_json::from_slice(&record).map_err(|_| DataError::changed_cache())
    }

    /// Reads the questions in their order.
    pub fn questions(&self) -> impl Iterator<Item = Result<Question>> {
        (0..self.len()).map(|index| self.question(index))
    }

    /// Splits into a training part and a fixed random `held_out` share of the paragraphs. A
    /// paragraph is a run of questions with one context, and is never in both parts.
    pub fn split(&self, held_out: impl Into<HoldOut>) -> Result<(Self, Self)> {
        let held_out_share = held_out.into().fraction_of(self.len());
        let (cache, mut paragraphs) = (&self.scan.cache, 0);
        self.each_in_scan(|_, paragraph| {
            paragraphs = paragraph + 1;
            Ok(())
        })?;
        let one_group = |range: Range<usize>| Ok(vec![0; range.len()]);
        let [_, held_out] = sample(paragraphs, one_group, held_out_share, cache)?;
        let (mut sides, mut next) = ([IndexWriter::new(cache), IndexWriter::new(cache)], 0);
        self.each_in_scan(|index, paragraph| {
            let upcoming = |next| (next < held_out.len()).then(|| held_out.get(next)).transpose();
            next += usize::from(upcoming(next)?.is_some_and(|chosen| chosen < paragraph));
            sides[usize::from(upcoming(next)? == Some(paragraph))].push(index)
        })?;
        let part = |indices: IndexWriter, side: u64| -> Result<Self> {
            let fingerprint = self.fingerprint.number(held_out_share.to_bits()).number(side);
            Ok(Self { selection: Some(Arc::new(indices.finish()?)), fingerprint, ..self.clone() })
        };
        let [kept, held_out] = sides;
        Ok((part(kept, 0)?, part(held_out, 1)?))
    }

    /// One [example](super::Window::example) for each window of each question, kept on disk.
    pub fn examples(&self, windows: &SlidingWindows) -> Result<Dataset> {
        windows.store(self)
    }

    /// A few lines on what was read: the counts, and the first question.
    pub fn summary(&self) -> Result<String> {
        let mut unanswerable = 0;
        if self.has_unanswerable {
            for question in self.questions() {
                unanswerable += usize::from(question?.span.is_none());
            }
        }
        let mut lines =
            format!("questions: {}, of which {unanswerable} have no answer", self.len());
        if let Some(first) = self.questions().next().transpose()? {
            let [question, context] = [&first.text, &first.context].map(|text| quoted(text));
            let answer = first.answers().next().map_or("no answer".into(), quoted);
            lines += &format!("\nfor example: {question} about {context} → {answer}");
        }
        Ok(lines)
    }

    /// Calls `receive` with each question's index in the scan, and its paragraph's number.
    fn each_in_scan(&self, mut receive: impl FnMut(usize, usize) -> Result<()>) -> Result<()> {
        let (mut paragraph, mut last_tag) = (0, None);
        for index in 0..self.len() {
            let index = self.in_scan(index)?;
            let tag = self.scan.records.tags(index..index + 1)?[0];
            paragraph += usize::from(last_tag.replace(tag).is_some_and(|last| last != tag));
            receive(index, paragraph)?;
        }
        Ok(())
    }

    fn in_scan(&self, index: usize) -> Result<usize> {
        self.selection.as_ref().map_or(Ok(index), |selection| selection.get(index))
    }
}
