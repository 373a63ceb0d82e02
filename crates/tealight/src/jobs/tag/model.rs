//! A trained tagger, from texts to spans.

use std::iter::zip;
use std::ops::Range;
use std::path::Path;

use super::guesses::guesses;
use super::training::{TagSettings, USUAL_LENGTH};
use crate::data::{Entity, TagSet, WordWindow, WordWindows, word_ranges};
use crate::jobs::JobKind;
use crate::jobs::encoder::{EncoderModel, Saved, impl_model_options};
use crate::models::{Bert, BertForTokenClassification, PretrainedModel};
use crate::train::Classification;
use crate::{ErrorKind, Result};

/// The most that a word takes while it is tagged: its pieces, its guess, and an entity of its own.
const WORD_BYTES: usize = 96;
/// Texts are tagged together until they take this much, so that short ones need no room of their own.
const GROUP_BYTES: usize = 1 << 19;

/// Finds the entities in texts of any length. It is `Send` and `Sync`.
///
/// ```no_run
/// let tagger = tealight::jobs::Tagger::open("dslim/bert-base-NER")?.memory("512MiB");
/// for span in &tagger.tag(["Zoë flew to New York"])?[0] {
///     println!("{} is a {}", span.text, span.label);
/// }
/// # Ok::<(), tealight::Error>(())
/// ```
#[must_use]
pub struct Tagger {
    encoder: EncoderModel<BertForTokenClassification>,
    windows: WordWindows,
    tags: TagSet,
}

/// An entity, as a piece of the text that was given.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Span {
    /// The type, such as `PER`.
    pub label: String,
    /// From the start of its first word to the end of its last.
    pub text: String,
    /// Its place in bytes, to slice a Rust string with.
    pub bytes: Range<usize>,
    /// Its place in code points, as Python and the training files count.
    pub characters: Range<usize>,
    /// The mean probability of its words' tags.
    pub score: f32,
}

impl_model_options!(Tagger);

impl Tagger {
    /// Opens a run's folder, a model's folder or a model on the hub.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        let saved = Saved::open(JobKind::Tag, name.as_ref())?;
        let config = saved.pretrained.config().clone();
        // A classifier of texts has a layer of the same name and shape.
        if !config.is_saved_as(BertForTokenClassification::CLASS_SUFFIX) {
            return Err(ErrorKind::Model.error(format!(
                "{} is no tagger, by the `architectures` in its config.json. Train it with \
                 `tealight train tag`",
                saved.pretrained.name()
            )));
        }
        let length = saved.max_length().unwrap_or(USUAL_LENGTH.min(config.max_length()));
        let stride = saved.settings::<TagSettings>()?.map_or(length / 4, |own| own.stride);
        let windows = WordWindows::new(saved.pretrained.tokenizer(), length, stride)?;
        let model = BertForTokenClassification::new(Bert::new(&config));
        let (encoder, tags) =
            (saved.load(model, Classification::new())?, TagSet::new(config.labels()));
        Ok(Self { encoder, windows, tags })
    }

    /// The model's tags, such as `O` and `B-PER`.
    pub fn labels(&self) -> &[String] {
        self.tags.labels()
    }

    /// Each text's spans, in order. [`word_ranges`] says what a word is.
    pub fn tag(&self, texts: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<Vec<Span>>> {
        let mut all = Vec::new();
        self.tag_each(texts, |_, spans| {
            all.push(spans.collect());
            Ok(())
        })?;
        Ok(all)
    }

    /// Calls `receive` with each text's index and its spans, which are made one at a time. A long
    /// text counts against the budget, and is refused if that has no room for it.
    pub fn tag_each(
        &self,
        texts: impl IntoIterator<Item: AsRef<str>>,
        mut receive: impl FnMut(usize, &mut dyn Iterator<Item = Span>) -> Result<()>,
    ) -> Result<()> {
        let mut texts = texts.into_iter().enumerate().peekable();
        while texts.peek().is_some() {
            let (mut group, mut text_bytes, mut work_bytes) = (Vec::new(), 0, 0);
            while group.len() < self.encoder.batch_size
                && work_bytes < GROUP_BYTES
                && let Some((index, text)) = texts.next()
            {
                let own = text.as_ref();
                text_bytes += own.len();
                work_bytes += 4 * own.len() + WORD_BYTES * word_ranges(own).count();
                group.push((index, text));
            }
            let texts = Vec::from_iter(group.iter().map(|(_, text)| text.as_ref()));
            if self.encoder.make_room(text_bytes, work_bytes)? {
                // One window, so that a refusal comes before the memory is taken.
                let longest = texts.iter().max_by_key(|text| text.len()).unwrap_or(&"");
                let first = self.windows.cut(words_of(longest).take(USUAL_LENGTH))?;
                self.guess(&first[..first.len().min(1)])?;
            }
            let guessed = self.guess_words(texts.iter().map(|text| words_of(text)))?;
            for ((index, text), guesses) in zip(&group, guessed) {
                receive(*index, &mut spans(text.as_ref(), self.entities(guesses)))?;
            }
        }
        Ok(())
    }

    /// For texts that are split into words already: each one's entities, with their scores.
    pub fn tag_words(
        &self,
        texts: impl IntoIterator<Item: IntoIterator<Item: AsRef<str>>>,
    ) -> Result<Vec<Vec<(Entity, f32)>>> {
        Ok(self.guess_words(texts)?.into_iter().map(|own| self.entities(own).collect()).collect())
    }

    /// For each text, each word's label and its probability.
    fn guess_words(
        &self,
        texts: impl IntoIterator<Item: IntoIterator<Item: AsRef<str>>>,
    ) -> Result<Vec<Vec<(u32, f32)>>> {
        let (mut windows, mut word_counts) = (Vec::new(), Vec::<usize>::new());
        for words in texts {
            let own = self.windows.cut(words)?;
            word_counts.push(own.iter().map(|window| window.first_pieces().len()).sum());
            windows.extend(own);
        }
        let mut all = self.guess(&windows)?.into_iter();
        Ok(word_counts.into_iter().map(|count| all.by_ref().take(count).collect()).collect())
    }

    fn guess(&self, windows: &[WordWindow]) -> Result<Vec<(u32, f32)>> {
        let mut all = Vec::new();
        for own in windows.chunks(self.encoder.batch_size) {
            let examples = own.iter().map(WordWindow::example);
            let guessed = guesses(own, &self.encoder.predictor.predict_examples(examples)?)?;
            all.extend(guessed.into_iter().map(|(label, probability)| (label as u32, probability)));
        }
        Ok(all)
    }

    fn entities(&self, guesses: Vec<(u32, f32)>) -> impl Iterator<Item = (Entity, f32)> {
        let entities = self.tags.entities(guesses.iter().map(|guess| guess.0 as usize));
        entities.into_iter().map(move |entity| {
            let own = &guesses[entity.words.clone()];
            (entity, own.iter().map(|guess| guess.1).sum::<f32>() / own.len() as f32)
        })
    }
}

fn words_of(text: &str) -> impl Iterator<Item = &str> {
    word_ranges(text).map(|word| &text[word])
}

/// The words are found again, so that their places need not be kept.
fn spans(text: &str, entities: impl Iterator<Item = (Entity, f32)>) -> impl Iterator<Item = Span> {
    let (mut words, mut words_before) = (word_ranges(text), 0);
    let (mut bytes_before, mut characters_before) = (0, 0);
    let mut character_at = move |byte: usize| {
        characters_before += text[bytes_before..byte].chars().count();
        bytes_before = byte;
        characters_before
    };
    entities.filter_map(move |(entity, score)| {
        let own = words.by_ref().skip(entity.words.start - words_before).take(entity.words.len());
        let bytes = own.reduce(|first, last| first.start..last.end)?;
        words_before = entity.words.end;
        let characters = character_at(bytes.start)..character_at(bytes.end);
        Some(Span {
            label: entity.label,
            text: text[bytes.clone()].into(),
            bytes,
            characters,
            score,
        })
    })
}
