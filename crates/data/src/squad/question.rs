//! One question, and how a guess at its answer is scored.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A question about a text, with the answers that count as right.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    pub(super) id: String,
    pub(super) text: String,
    pub(super) context: String,
    pub(super) answers: Vec<Answer>,
}

/// A span of a context.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Answer {
    pub bytes: Range<usize>,
}

impl Question {
    /// The file's id for it, or else its number in the file, as `#7`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// What is asked.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The text that it is about.
    pub fn context(&self) -> &str {
        &self.context
    }

    /// The right answers, cut from the context; none if it is unanswerable. Training uses the first.
    pub fn answers(&self) -> impl ExactSizeIterator<Item = &str> {
        self.answers.iter().map(|answer| &self.context[answer.bytes.clone()])
    }

    /// Whether `guess` is a right answer, but for case, ASCII punctuation, English articles and
    /// white space. The empty guess says that there is no answer.
    pub fn is_exact_match(&self, guess: &str) -> bool {
        self.truths().contains(&words(guess))
    }

    /// The F1 of the words of `guess` against those of the closest right answer, from 0 to 1.
    pub fn f1(&self, guess: &str) -> f64 {
        let guess = words(guess);
        self.truths().into_iter().map(|truth| overlap(&guess, truth)).fold(0.0, f64::max)
    }

    fn truths(&self) -> Vec<Vec<String>> {
        let truths = Vec::from_iter(self.answers().map(words).filter(|truth| !truth.is_empty()));
        if truths.is_empty() { vec![Vec::new()] } else { truths }
    }
}

/// The words that SQuAD's official script compares.
fn words(text: &str) -> Vec<String> {
    let bare = text.to_lowercase().replace(|found: char| found.is_ascii_punctuation(), "");
    // An article ends at any mark that is left, such as a dash or a curly quote.
    let is_mark = |found: char| !found.is_alphanumeric();
    let mut kept = String::new();
    for piece in bare.split_inclusive(is_mark) {
        match piece.trim_end_matches(is_mark) {
            article @ ("a" | "an" | "the") => kept.extend([" ", &piece[article.len()..]]),
            _ => kept.push_str(piece),
        }
    }
    kept.split_whitespace().map(String::from).collect()
}

fn overlap(guess: &[String], mut truth: Vec<String>) -> f64 {
    let total = guess.len() + truth.len();
    if total == 0 {
        return 1.0;
    }
    let mut common = 0;
    for word in guess {
        if let Some(place) = truth.iter().position(|own| own == word) {
            truth.swap_remove(place);
            common += 1;
        }
    }
    f64::from(2 * common) / total as f64
}
