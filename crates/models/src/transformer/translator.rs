//! From text to text, through a tokenizer and a beam search.

use tealight_core::Result;
use tealight_data::{Files, SubwordTokenizer};
use tealight_sys::warn;

use super::Transformer;
use crate::{BeamSearch, Bleu};

/// Sentences are translated in chunks of about this many subwords: enough to batch by length, and
/// few enough to fit in a memory budget's margin.
const SUBWORDS_PER_CHUNK: usize = 32 << 10;
/// The memory overhead of one sentence's vectors, in subwords.
const SUBWORDS_PER_SENTENCE: usize = 8;

/// Sentences that wait to be translated together.
#[derive(Default)]
struct PendingSentences {
    sentences: Vec<Vec<u32>>,
    subwords: usize,
}

impl PendingSentences {
    /// Adds a sentence. Returns all pending sentences once they fill a chunk.
    fn push(&mut self, ids: Vec<u32>) -> Option<Vec<Vec<u32>>> {
        self.subwords += ids.len() + SUBWORDS_PER_SENTENCE;
        self.sentences.push(ids);
        (self.subwords >= SUBWORDS_PER_CHUNK).then(|| std::mem::take(self).sentences)
    }
}

/// Translates text with a [`Transformer`] that was trained on the examples of `SubwordPairs`.
/// Call it in an inference pass.
#[derive(Clone, Debug)]
#[must_use]
pub struct Translator {
    tokenizer: SubwordTokenizer,
    search: BeamSearch,
}

impl Translator {
    /// The most subwords in a sentence to translate.
    pub const LONGEST_SENTENCE: usize = Transformer::LONGEST_SOURCE - 1;

    /// A translator, or an error if the search's options cannot work.
    pub fn new(tokenizer: &SubwordTokenizer, search: BeamSearch) -> Result<Self> {
        search.check()?;
        Ok(Self { tokenizer: tokenizer.clone(), search })
    }

    /// Calls `receive` with the translation of each line, in order. A blank line gives an empty
    /// translation. Memory does not grow with the files.
    pub fn translate_lines(
        &self,
        model: &Transformer,
        files: &Files,
        mut receive: impl FnMut(String) -> Result<()>,
    ) -> Result<()> {
        let mut pending = PendingSentences::default();
        let mut flush =
            |sentences| self.translate(model, sentences)?.into_iter().try_for_each(&mut receive);
        let warnings = self.tokenizer.encode_lines(files, Self::LONGEST_SENTENCE, |ids| {
            pending.push(ids).map_or(Ok(()), &mut flush)
        })?;
        warnings.iter().for_each(warn);
        flush(pending.sentences)
    }

    /// Checks that every line can be translated, without running the model.
    pub fn check_lines(&self, files: &Files) -> Result<()> {
        self.tokenizer.encode_lines(files, Self::LONGEST_SENTENCE, |_| Ok(())).map(drop)
    }

    /// The [`Bleu`] score on what `SubwordPairs::references` gives.
    pub fn bleu(&self, model: &Transformer, references: &[(Vec<u32>, String)]) -> Result<f64> {
        let (mut bleu, mut pending) = (Bleu::default(), PendingSentences::default());
        let mut expected = references.iter().map(|(_, reference)| reference);
        let mut score = |sentences| {
            let pairs = self.translate(model, sentences)?.into_iter().zip(&mut expected);
            pairs.for_each(|(translation, reference)| bleu.add(&translation, reference));
            Result::<_>::Ok(())
        };
        let mut chunks = references.iter().filter_map(|(source, _)| pending.push(source.clone()));
        chunks.try_for_each(&mut score)?;
        score(pending.sentences)?;
        Ok(bleu.score())
    }

    fn translate(&self, model: &Transformer, mut sources: Vec<Vec<u32>>) -> Result<Vec<String>> {
        let (start, stop) = (self.tokenizer.start_id(), self.tokenizer.stop_id());
        sources.iter_mut().filter(|ids| !ids.is_empty()).for_each(|ids| ids.push(stop));
        let translations = model.translate(&sources, [start, stop], &self.search)?;
        translations.iter().map(|ids| Ok(self.tokenizer.decode(ids)?)).collect()
    }
}
