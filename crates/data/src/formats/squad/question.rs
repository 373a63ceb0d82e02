//! One question, and how a guess at its answer is scored.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::scoring::{f1_score, splitter};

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
