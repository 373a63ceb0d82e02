//! A trained tagger, from texts to spans.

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
        let (mut texts, mut all) = (texts.into_iter().peekable(), Vec::new());
        while texts.peek().is_some() {
            let group = Vec::from_iter(texts.by_ref().take(self.encoder.batch_size));
            let group = Vec::from_iter(group.iter().map(AsRef::as_ref));
            let words = Vec::from_iter(group.iter().map(|text| Vec::from_iter(word_ranges(text))));
            let split = group.iter().zip(&words);
            let found = self.tag_words(
                split.clone().map(|(text, words)| words.iter().map(|word| &text[word.clone()])),
            )?;
            all.extend(split.zip(found).map(|((text, words), found)| spans(text, words, found)));
        }
        Ok(all)
    }

    /// For texts that are split into words already: each one's entities, with their scores.
    pub fn tag_words(
        &self,
        texts: impl IntoIterator<Item: IntoIterator<Item: AsRef<str>>>,
    ) -> Result<Vec<Vec<(Entity, f32)>>> {
        let (mut windows, mut word_counts) = (Vec::new(), Vec::<usize>::new());
        for words in texts {
            let own = self.windows.cut(words)?;
            word_counts.push(own.iter().map(|window| window.first_pieces().len()).sum());
            windows.extend(own);
        }
        let mut all = Vec::new();
        for own in windows.chunks(self.encoder.batch_size) {
            let examples = own.iter().map(WordWindow::example);
            all.extend(guesses(own, &self.encoder.predictor.predict_examples(examples)?)?);
        }
        let mut all = all.into_iter();
        let entities = word_counts.into_iter().map(|count| {
            let (labels, probabilities): (Vec<_>, Vec<_>) = all.by_ref().take(count).unzip();
            let scored = self.tags.entities(labels).into_iter().map(|entity| {
                let own = &probabilities[entity.words.clone()];
                (entity, own.iter().sum::<f32>() / own.len() as f32)
            });
            scored.collect()
        });
        Ok(entities.collect())
    }
}

fn spans(text: &str, words: &[Range<usize>], entities: Vec<(Entity, f32)>) -> Vec<Span> {
    let (mut bytes_before, mut characters_before) = (0, 0);
    let mut character_at = |byte: usize| {
        characters_before += text[bytes_before..byte].chars().count();
        bytes_before = byte;
        characters_before
    };
    let spans = entities.into_iter().map(|(entity, score)| {
        let bytes = words[entity.words.start].start..words[entity.words.end - 1].end;
        let characters = character_at(bytes.start)..character_at(bytes.end);
        Span { label: entity.label, text: text[bytes.clone()].into(), bytes, characters, score }
    });
    spans.collect()
}
