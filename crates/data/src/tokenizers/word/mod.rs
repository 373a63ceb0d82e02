//! The word-level tokenizer.

mod json;
mod patterns;
mod vocabulary;

use std::path::Path;
use std::sync::Arc;

use self::patterns::{for_each_word, needs_space};
use super::unknown::check_text;
use crate::Result;
use crate::io::KeyCounter;

pub use vocabulary::Vocabulary;

/// Turns text into word ids, with the defaults of Keras. Cloning is cheap.
///
/// Text is put in lower case and NFC, punctuation is dropped, and apostrophes are kept. In
/// scripts without spaces, such as Chinese, Japanese and Thai, each character is a word.
///
/// ```
/// # use tealight_data::TextCorpus;
/// let corpus = TextCorpus::from_text("The cat saw the dog.")?;
/// let tokenizer = corpus.tokenizer();
///
/// assert_eq!(tokenizer.encode("THE dog, the bird"), [2, 5, 2, 1]);
/// assert_eq!(tokenizer.decode(&[2, 5, 2, 1]), "the dog the <unk>");
/// # Ok::<(), tealight_data::DataError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WordTokenizer {
    vocabulary: Arc<Vocabulary>,
}

impl WordTokenizer {
    pub(crate) fn new(vocabulary: Vocabulary) -> Self {
        Self { vocabulary: Arc::new(vocabulary) }
    }

    /// Learns the most frequent words of `texts`, which it reads once. `vocabulary_limit` counts
    /// padding and the unknown word, which are always there. It counts in memory, whereas a
    /// [`TextCorpus`](crate::TextCorpus) counts a file of any size on disk.
    ///
    /// ```
    /// # use tealight_data::WordTokenizer;
    /// let tokenizer = WordTokenizer::learn(["A good film.", "A bad one, a dull one."], 4);
    /// assert_eq!(tokenizer.vocabulary().words(), ["<pad>", "<unk>", "a", "one"]);
    /// ```
    pub fn learn(
        texts: impl IntoIterator<Item = impl AsRef<str>>,
        vocabulary_limit: impl Into<Option<usize>>,
    ) -> Self {
        let learn = || {
            let mut counts = KeyCounter::default();
            texts.into_iter().try_for_each(|text| count_words(text.as_ref(), &mut counts))?;
            Vocabulary::of_most_frequent(&counts.finish()?, vocabulary_limit.into())
        };
        Self::new(learn().expect("only a disk can fail, and none is used"))
    }

    /// Reads a file that [`save`](Self::save) wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        json::load(path.as_ref()).map(Self::new)
    }

    /// Writes a `tokenizer.json` with which the `tokenizers` library gives the same ids. The same
    /// tokenizer always gives the same bytes.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        json::save(&self.vocabulary, path.as_ref())
    }

    /// The words and their ids.
    pub fn vocabulary(&self) -> &Vocabulary {
        &self.vocabulary
    }

    /// The id of each word of `text`.
    pub fn encode(&self, text: &str) -> Vec<u32> {
        let mut ids = Vec::new();
        for_each_word(text, |word| {
            ids.push(self.vocabulary.id(word).unwrap_or(Vocabulary::UNKNOWN));
        });
        ids
    }

    /// Refuses a text of which more than half the words are unknown.
    pub fn check_known(&self, text: &str) -> Result<()> {
        check_text(text, &self.encode(text), Vocabulary::UNKNOWN, "words")
    }

    /// The words, with spaces where their script has them. Padding is left out, and an id past
    /// the vocabulary reads as the unknown word.
    pub fn decode(&self, ids: &[u32]) -> String {
        let (words, mut text) = (self.vocabulary.words(), String::new());
        for &id in ids.iter().filter(|&&id| id != Vocabulary::PADDING) {
            let word = words.get(id as usize).unwrap_or(&words[Vocabulary::UNKNOWN as usize]);
            text.extend(needs_space(&text, word).then_some(' '));
            text.push_str(word);
        }
        text
    }

    /// A text and its continuation, with a space between them if their script has spaces.
    ///
    /// ```
    /// # use tealight_data::WordTokenizer;
    /// assert_eq!(WordTokenizer::join("Good,", "thanks"), "Good, thanks");
    /// assert_eq!(WordTokenizer::join("很好，", "谢谢"), "很好，谢谢");
    /// ```
    pub fn join(text: &str, continuation: &str) -> String {
        [text, if needs_space(text, continuation) { " " } else { "" }, continuation].concat()
    }
}

pub(crate) fn count_words(text: &str, counts: &mut KeyCounter) -> Result<()> {
    let mut outcome = Ok(());
    for_each_word(text, |word| {
        if outcome.is_ok() {
            outcome = counts.add(word.as_bytes());
        }
    });
    outcome
}
