//! One question, and how a guess at its answer is scored.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::io::UNSPACED;

/// A question about a text, with the answers that count as right.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    pub(super) id: String,
    pub(super) text: String,
    pub(super) context: String,
    /// The byte range in the context of the answer that training uses.
    pub(super) span: Option<Range<usize>>,
    /// The other right answers. They are only scored, so they need not be in the context.
    pub(super) references: Vec<String>,
}

impl Question {
    /// The question's id in the file, or else its number in the file, such as `#7`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The question itself.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The passage that the question is about.
    pub fn context(&self) -> &str {
        &self.context
    }

    /// The right answers; none if the question is unanswerable. Training uses the first, which is
    /// cut from the context.
    pub fn answers(&self) -> impl ExactSizeIterator<Item = &str> {
        let first = self.span.iter().map(|bytes| &self.context[bytes.clone()]);
        Vec::from_iter(first.chain(self.references.iter().map(String::as_str))).into_iter()
    }

    /// Whether `guess` is a right answer, ignoring case, ASCII punctuation, English articles and
    /// white space. The empty guess says that there is no answer.
    ///
    /// If the context is mostly in a script without spaces, such as Chinese, Japanese or Thai, all
    /// punctuation is left out.
    pub fn is_exact_match(&self, guess: &str) -> bool {
        let split = splitter(&self.context);
        self.truths(split).contains(&split(guess))
    }

    /// The F1 of the words of `guess` against those of the closest right answer, from 0 to 1. In a
    /// context without spaces, each character of such a script is a word.
    pub fn f1(&self, guess: &str) -> f64 {
        let split = splitter(&self.context);
        let guess = split(guess);
        self.truths(split).into_iter().map(|truth| f1_score(&guess, truth)).fold(0.0, f64::max)
    }

    fn truths(&self, split: fn(&str) -> Vec<String>) -> Vec<Vec<String>> {
        let truths = Vec::from_iter(self.answers().map(split).filter(|truth| !truth.is_empty()));
        if truths.is_empty() { vec![Vec::new()] } else { truths }
    }
}

/// One character of such a script, or a word of any other.
static UNIT: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"[{UNSPACED}]|[^\s{UNSPACED}]+")));
static UNSPACED_CHARACTER: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("[{UNSPACED}]")));
/// Thai and Khmer texts mark their words with zero-width spaces.
static PUNCTUATION: LazyLock<Regex> = LazyLock::new(|| pattern(r"[\p{P}[:punct:]～\u{200b}]"));

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a fixed pattern")
}

/// Chooses how to split the answers from `context`. The majority script decides, so an English
/// paragraph with a Chinese name in it is scored as the official script scores it.
fn splitter(context: &str) -> fn(&str) -> Vec<String> {
    let unspaced =
        if context.is_ascii() { 0 } else { UNSPACED_CHARACTER.find_iter(context).count() };
    let words = || context.split_whitespace().filter(|word| !UNSPACED_CHARACTER.is_match(word));
    if unspaced > 0 && unspaced >= words().count() { characters } else { official_words }
}

fn characters(text: &str) -> Vec<String> {
    let lower = text.to_lowercase();
    UNIT.find_iter(&PUNCTUATION.replace_all(&lower, "")).map(|unit| unit.as_str().into()).collect()
}

/// The words that SQuAD's official script compares.
fn official_words(text: &str) -> Vec<String> {
    let bare = text.to_lowercase().replace(|found: char| found.is_ascii_punctuation(), "");
    // An article ends at any remaining punctuation, such as a dash or a curly quote.
    let is_boundary = |found: char| !found.is_alphanumeric();
    let mut kept = String::new();
    for piece in bare.split_inclusive(is_boundary) {
        match piece.trim_end_matches(is_boundary) {
            article @ ("a" | "an" | "the") => kept.extend([" ", &piece[article.len()..]]),
            _ => kept.push_str(piece),
        }
    }
    kept.split_whitespace().map(String::from).collect()
}

/// The F1 score of two multisets of words.
fn f1_score(guess: &[String], mut truth: Vec<String>) -> f64 {
    let total = guess.len() + truth.len();
    if total == 0 {
        return 1.0;
    }
    let mut common = 0;
    for word in guess {
        if let Some(index) = truth.iter().position(|own| own == word) {
            truth.swap_remove(index);
            common += 1;
        }
    }
    f64::from(2 * common) / total as f64
}
