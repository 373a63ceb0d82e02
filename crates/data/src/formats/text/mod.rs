//! Running text as word ids, for language models.

mod examples;
mod scan;

use self::examples::{NextWord, Prefixes, window};
use self::scan::{StoredTokenizer, TextSummary};
use crate::dataset::{Indexed, SplitRule};
use crate::error::check_not_zero;
use crate::fingerprint::Fingerprint;
use crate::formats::{Scan, impl_reader};
use crate::io::quoted;
use crate::tokenizers::check_known;
use crate::{DataError, Dataset, Files, IdLimits, Result, Vocabulary, WordTokenizer};

/// Padding, the unknown word and one real word.
const SMALLEST_VOCABULARY: usize = 3;

/// Running text as word ids, for a language model. The ids stay on disk.
///
/// ```
/// # use tealight_data::TextCorpus;
/// let corpus = TextCorpus::from_text("Call me early.\nCall me late, or never.")?;
///
/// assert_eq!(corpus.vocabulary().len(), 2 + 6);
/// assert_eq!(corpus.next_word().len(), Some(2));
/// assert_eq!(corpus.prefixes().len(), Some(2 + 4));
/// # Ok::<(), tealight_data::DataError>(())
/// ```
#[derive(Clone)]
pub struct TextCorpus {
    scan: Scan,
    tokenizer: WordTokenizer,
    counts: Vec<u64>,
    targets: usize,
    /// The words of the first example.
    first_words: String,
}

impl TextCorpus {
    /// Scans a file, or several [`Files`], with the default options.
    pub fn open(files: impl Into<Files>) -> Result<Self> {
        Self::builder().open(files)
    }

    /// Scans text in memory with the default options.
    pub fn from_text(text: &str) -> Result<Self> {
        Self::open(Files::from_text(text))
    }

    /// Options for the scan.
    pub fn builder() -> TextCorpusBuilder {
        TextCorpusBuilder { vocabulary_limit: None, window: 128, tokenizer: None }
    }

    /// The words and their ids.
    pub fn vocabulary(&self) -> &Vocabulary {
        self.tokenizer.vocabulary()
    }

    /// The tokenizer: to save with a model, to read a validation file, or to encode a prompt.
    pub fn tokenizer(&self) -> &WordTokenizer {
        &self.tokenizer
    }

    /// How often each id occurs in the whole text, by id.
    pub fn word_counts(&self) -> &[u64] {
        &self.counts
    }

    /// A few lines on what was read, to show before training.
    pub fn summary(&self) -> String {
        let (words, unknown) =
            (self.counts.iter().sum::<u64>(), self.counts[Vocabulary::UNKNOWN as usize]);
        format!(
            "data: {words} words, in {} lines or parts of long lines\n\
             vocabulary: {} ids; unknown words: {unknown} ({:.1}%)\n\
             first example: {}",
            self.scan.records.len(),
            self.vocabulary().len(),
            100.0 * unknown as f64 / words as f64,
            quoted(&self.first_words)
        )
    }

    /// One example for each line of two words or more. The input is the sequence of its ids but
    /// the last, and the target is the sequence of the next id at each position.
    pub fn next_word(&self) -> Dataset {
        self.dataset(NextWord(self.scan.records.clone()), "next word")
    }

    /// One example for each prefix of a line: a sequence of ids, and the one id that follows. A
    /// split holds out the same lines as it does of [`next_word`](Self::next_word).
    pub fn prefixes(&self) -> Dataset {
        let records = self.scan.records.clone();
        self.dataset(Prefixes { records, targets: self.targets }, "prefixes")
    }

    fn dataset(&self, source: impl Indexed + 'static, view: &str) -> Dataset {
        let largest = self.counts.iter().rposition(|&count| count > 0).map(|id| id as u32);
        let view = with_words(Fingerprint::default().text(view), self.vocabulary().words());
        Dataset {
            id_limits: IdLimits::new([largest], [largest]),
            unknown_target: Some(Vocabulary::UNKNOWN),
            split_rule: SplitRule::End,
            ..self.scan.dataset(source, view)
        }
    }
}

impl_reader!(TextCorpus);

/// The options of a [`TextCorpus`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TextCorpusBuilder {
    vocabulary_limit: Option<usize>,
    window: usize,
    tokenizer: Option<WordTokenizer>,
}

impl TextCorpusBuilder {
    /// Keeps every id below `limit`, which includes padding and the unknown word. Rarer words
    /// become unknown. Default: no limit.
    pub fn vocabulary_limit(self, limit: impl Into<Option<usize>>) -> Self {
        Self { vocabulary_limit: limit.into(), ..self }
    }

    /// The most positions in one example. A longer line is cut into several, and no target is
    /// lost. Default: 128.
    pub fn window(self, window: usize) -> Self {
        Self { window, ..self }
    }

    /// Uses this tokenizer and ignores the limit, as a validation file or a saved model needs. A
    /// text whose words are mostly unknown is refused. Default: learn a tokenizer from the text.
    pub fn tokenizer(self, tokenizer: &WordTokenizer) -> Self {
        Self { tokenizer: Some(tokenizer.clone()), ..self }
    }

    /// Scans a file, several [`Files`], or [`Files::from_text`].
    pub fn open(&self, files: impl Into<Files>) -> Result<TextCorpus> {
        self.check()?;
        let files = files.into();
        let (scan, TextSummary { learnt, counts, targets }) =
            Scan::run(&[&files], Some(self.settings()), false, |scanner| {
                if let Some(tokenizer) = &self.tokenizer {
                    return scan::encode(&files, tokenizer, self.window, scanner);
                }
                let tokenizer = scan::learn(&files, self.vocabulary_limit)?;
                let summary = scan::encode(&files, &tokenizer, self.window, scanner)?;
                Ok(TextSummary { learnt: Some(StoredTokenizer(tokenizer)), ..summary })
            })?;
        let tokenizer = match &self.tokenizer {
            Some(tokenizer) => {
                check_known(counts[Vocabulary::UNKNOWN as usize], counts.iter().sum(), "words")
                    .map_err(|problem| files.unusable(problem))?;
                tokenizer.clone()
            }
            None => learnt.ok_or_else(DataError::changed_cache)?.0,
        };
        let first_words = tokenizer.decode(&window(&scan.records, 0)?);
        Ok(TextCorpus { scan, tokenizer, counts, targets, first_words })
    }

    fn check(&self) -> Result<()> {
        if let Some(limit @ ..SMALLEST_VOCABULARY) = self.vocabulary_limit {
            let problem = format!(
                "{limit} leaves no room for a word beside padding and the unknown word. \
                 Give at least {SMALLEST_VOCABULARY}"
            );
            return Err(DataError::bad_option("vocabulary limit", problem));
        }
        check_not_zero("window", self.window)
    }

    fn settings(&self) -> Fingerprint {
        let settings = Fingerprint::default().text("words").number(self.window as u64);
        match &self.tokenizer {
            Some(tokenizer) => with_words(settings, tokenizer.vocabulary().words()),
            None => settings.number(self.vocabulary_limit.unwrap_or(0) as u64),
        }
    }
}

fn with_words(fingerprint: Fingerprint, words: &[String]) -> Fingerprint {
    words.iter().fold(fingerprint, |fingerprint, word| fingerprint.text(word))
}
