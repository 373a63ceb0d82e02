//! What a word of raw text is.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::io::UNSPACED;

static WORD: LazyLock<Regex> = LazyLock::new(|| {
    let letters = format!(r"[[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED}]]+");
    // A soft hyphen and the two joiners are invisible parts of a word.
    let word = format!(r"{letters}(?:[\u{{ad}}\u{{200c}}\u{{200d}}]+{letters})*");
    Regex::new(&format!(r"{word}|[^\s\p{{Cc}}\p{{Cf}}]\p{{M}}*")).expect("a fixed pattern")
});

/// The byte range of each word of a raw text, for tagging.
///
/// A word is a run of letters and digits. Any other visible character is a word by itself, and so
/// is each character of a script without spaces, such as Chinese, Japanese or Thai.
///
/// ```
/// let text = "Zoë's 東京 trip";
/// let words = tealight_data::word_ranges(text).map(|word| &text[word]);
/// assert_eq!(Vec::from_iter(words), ["Zoë", "'", "s", "東", "京", "trip"]);
/// ```
pub fn word_ranges(text: &str) -> impl Iterator<Item = Range<usize>> {
    WORD.find_iter(text).map(|word| word.range())
}
