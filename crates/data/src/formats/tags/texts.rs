//! The scanned texts, which are read from disk one at a time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::{TagSet, TaggedText, WordWindow, WordWindows};
use crate::dataset::sample;
use crate::fingerprint::Fingerprint;
use crate::formats::{RecordExamples, Scan};
use crate::io::{IndexWriter, Indices, RecordWriter, quoted};
use crate::{DataError, Dataset, Files, HoldOut, IdLimits, Result};

/// Fewer texts are cut in a fraction of a second, and are not worth a file in the cache.
const FEWEST_CACHED_TEXTS: usize = 1000;
const LISTED_TYPES: usize = 20;

/// Texts whose entities are marked, kept on disk. Cloning is cheap.
///
/// It reads CoNLL's columns, and JSON Lines, JSON or Parquet whose rows have words and tags, or a
/// text and spans. The tags may be IOB1, IOB2 or BIOES.
///
/// ```
/// # use tealight_data::{Files, TaggedTexts};
/// let texts = TaggedTexts::builder().open(Files::from_text("Zoë B-PER\nwon O\n\nWho O\n"))?;
/// assert_eq!((texts.len(), texts.types()), (2, vec!["PER"]));
/// # Ok::<(), tealight_data::DataError>(())
/// ```
#[derive(Clone)]
pub struct TaggedTexts {
    pub(super) scan: Scan,
    pub(super) files: Files,
    /// Each type's count of entities in the files.
    pub(super) types: BTreeMap<String, usize>,
    /// Which of the scan's texts these are, after a split.
    pub(super) selection: Option<Arc<Indices>>,
    pub(super) fingerprint: Fingerprint,
}

impl TaggedTexts {
    /// The number of texts.
    pub fn len(&self) -> usize {
        self.selection.as_ref().map_or(self.scan.records.len(), |selection| selection.len())
    }

    /// Whether there is no text, as in an empty part of a split.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The types of entity in the files, sorted. Both parts of a split have them all.
    pub fn types(&self) -> Vec<&str> {
        self.types.keys().map(String::as_str).collect()
    }

    /// Fails if the files have no entity, so that there is nothing to learn.
    pub fn expect_entities(&self) -> Result<()> {
        let problem = "no text has an entity, so there is nothing to learn. Check the tags, or \
                       name their column with --label-column";
        (!self.types.is_empty()).then_some(()).ok_or_else(|| self.files.unusable(problem))
    }

    /// Reads the texts in their order.
    pub fn texts(&self) -> impl Iterator<Item = Result<TaggedText>> {
        (0..self.len()).map(|index| {
            let record = self.scan.records.get(self.in_scan(index)?)?;
            serde_json::from_slice(&record).map_err(|_| DataError::changed_cache())
        })
    }

    /// Splits into a training part and a fixed random `held_out` share of the texts.
    pub fn split(&self, held_out: impl Into<HoldOut>) -> Result<(Self, Self)> {
        let (share, cache) = (held_out.into().fraction_of(self.len()), &self.scan.cache);
        let one_group = |range: Range<usize>| Ok(vec![0; range.len()]);
        let [kept, held_out] = sample(self.len(), one_group, share, cache)?;
        let part = |chosen: Indices, side: u64| -> Result<Self> {
            let mut indices = IndexWriter::new(cache);
            (0..chosen.len())
                .try_for_each(|index| indices.push(self.in_scan(chosen.get(index)?)?))?;
            let fingerprint = self.fingerprint.number(share.to_bits()).number(side);
            Ok(Self { selection: Some(Arc::new(indices.finish()?)), fingerprint, ..self.clone() })
        };
        Ok((part(kept, 0)?, part(held_out, 1)?))
    }

    /// One example for each window of each text, kept on disk. The target has each word's label on
    /// its first piece, and `IGNORED_LABEL` elsewhere.
    pub fn examples(&self, windows: &WordWindows, tags: &TagSet) -> Result<Dataset> {
        let key = self.fingerprint.text("word windows 1").number(windows.fingerprint().value());
        let key = (self.len() >= FEWEST_CACHED_TEXTS).then(|| key.json(&tags.labels()));
        let write = |records: &mut RecordWriter| {
            let mut largest_id = None;
            for text in self.texts() {
                let text = text?;
                let mut targets = tags.targets(&text)?.into_iter();
                for window in windows.cut(&text.words)? {
                    largest_id = largest_id.max(window.ids().iter().copied().max());
                    records.push(&window.record(&mut targets), window.ids().len())?;
                }
            }
            Ok(largest_id)
        };
        let cache = self.scan.cache.clone();
        let (records, largest_id) = cache.load_or_build(key, write)?;
        let (fingerprint, id_limits) =
            (records.fingerprint(), IdLimits::new([largest_id, None], [None]));
        let examples = RecordExamples { records: Arc::new(records), decode: WordWindow::decode };
        Ok(Dataset { cache, id_limits, ..Dataset::indexed(examples, fingerprint) })
    }

    /// A few lines on what was read: the counts, and the first entity.
    pub fn summary(&self) -> Result<String> {
        let types = self.types.iter().map(|(name, count)| format!("{name} {count}"));
        let types = Vec::from_iter(types.take(LISTED_TYPES)).join(", ");
        let more = if self.types.len() > LISTED_TYPES { " and more" } else { "" };
        let mut lines = format!("texts: {}\nentities: {types}{more}", self.len());
        for text in self.texts() {
            let TaggedText { words, entities } = text?;
            if let Some(entity) = entities.first() {
                let [own, all] =
                    [&words[entity.words.clone()], &words].map(|own| quoted(&own.join(" ")));
                lines += &format!("\nfor example: {own} → {}, in {all}", entity.label);
                break;
            }
        }
        Ok(lines)
    }

    fn in_scan(&self, index: usize) -> Result<usize> {
        self.selection.as_ref().map_or(Ok(index), |selection| selection.get(index))
    }
}
