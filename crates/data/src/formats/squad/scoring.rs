//! Splits answers into the units that exact match and F1 compare.

use std::sync::LazyLock;

use regex::Regex;

/// The scripts that put no spaces between words, and Japanese's mark for a long vowel.
const UNSPACED: &str =
    r"\p{Han}\p{Hiragana}\p{Katakana}ーｰ\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}";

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
pub(super) fn splitter(context: &str) -> fn(&str) -> Vec<String> {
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
pub(super) fn f1_score(guess: &[String], mut truth: Vec<String>) -> f64 {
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
