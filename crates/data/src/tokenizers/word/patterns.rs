//! The rules that split text into words.
//!
//! The patterns here are also written to `tokenizer.json`, so they keep to the syntax that this
//! crate's engine shares with both engines of the `tokenizers` library.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization_alignments::UnicodeNormalization;

/// Applied in order to text that is in lower case and NFC.
pub(super) const REPLACEMENTS: [(&str, &str); 4] = [
    // Soft hyphens, word joiners and direction marks are invisible, and may stand inside a word.
    (r"[\x{AD}\x{200E}\x{200F}\x{2060}\x{FEFF}]", ""),
    // A curly apostrophe inside a word. Elsewhere it closes a quotation.
    (r"\b[’ʼ]\b", "'"),
    // Lowering letter by letter misses the Greek final sigma, and leaves Turkish İ a second dot.
    (r"\Bσ\b", "ς"),
    (r"i\x{307}", "i"),
];

/// Scripts that are written without spaces. Each character is a word, with its combining marks.
macro_rules! unspaced {
    () => {
        r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
    };
}

/// An unspaced character, a run of other letters, or a pictograph. On ASCII this is what Keras's
/// filters leave. The two joiners are part of the spelling of Persian and of Indic scripts.
pub(super) const WORD: &str = concat!(
    concat!(r"[[\p{L}\p{N}]&&[", unspaced!(), r"]]\p{M}*"),
    concat!(r"|[[\p{L}\p{N}']&&[^", unspaced!(), "]]"),
    concat!(r"[[\p{L}\p{N}\p{M}'\x{200C}\x{200D}]&&[^", unspaced!(), "]]*"),
    r"|\p{So}[\p{M}\x{1F3FB}-\x{1F3FF}]*",
);

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are constants, and tested")
}

static WORD_REGEX: LazyLock<Regex> = LazyLock::new(|| compile(WORD));
static REPLACEMENT_REGEXES: LazyLock<[(Regex, &str); 4]> =
    LazyLock::new(|| REPLACEMENTS.map(|(pattern, content)| (compile(pattern), content)));

/// Calls `visit` with each word of `text`, in its normal form.
pub(super) fn for_each_word(text: &str, visit: impl FnMut(&str)) {
    if text.is_ascii() {
        let lower = text.to_ascii_lowercase();
        let pieces = lower.split(|found: char| !found.is_ascii_alphanumeric() && found != '\'');
        pieces.filter(|piece| !piece.is_empty()).for_each(visit);
    } else {
        WORD_REGEX.find_iter(&normalize(text)).map(|word| word.as_str()).for_each(visit);
    }
}

/// Whether a space belongs between two texts: not if a script without spaces is on either side.
pub(super) fn needs_space(before: &str, after: &str) -> bool {
    // Includes Chinese and Japanese punctuation, whose glyphs have their own spacing.
    static UNSPACED: LazyLock<Regex> = LazyLock::new(|| {
        compile(concat!("[", unspaced!(), r"\x{3000}-\x{303F}\x{FF01}-\x{FF65}]"))
    });
    let is_spaced = |side: Option<char>| {
        side.is_some_and(|side| {
            !side.is_whitespace()
                && (side.is_ascii() || !UNSPACED.is_match(side.encode_utf8(&mut [0; 4])))
        })
    };
    is_spaced(before.chars().next_back()) && is_spaced(after.chars().next())
}

fn normalize(text: &str) -> String {
    let lower = text.chars().flat_map(char::to_lowercase);
    let mut text: String = lower.nfc().map(|(character, _)| character).collect();
    for (regex, content) in REPLACEMENT_REGEXES.iter() {
        if let Cow::Owned(replaced) = regex.replace_all(&text, *content) {
            text = replaced;
        }
    }
    text
}
