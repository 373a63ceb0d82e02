//! Unicode normalisation, and quoting of text for messages.

use std::borrow::Cow;

use unicode_normalization_alignments::{IsNormalized, UnicodeNormalization, is_nfc_quick};

/// The scripts that put no spaces between words, and Japanese's mark for a long vowel.
pub(crate) const UNSPACED: &str =
    r"\p{Han}\p{Hiragana}\p{Katakana}ーｰ\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}";

/// The first byte of U+0300 in UTF-8. No character before that one changes under NFC.
const FIRST_COMBINING_BYTE: u8 = 0xcc;

/// The text in NFC, without white space at its ends.
pub(crate) fn normal_form(text: &str) -> Cow<'_, str> {
    let text = text.trim();
    let latin = text.bytes().max().is_none_or(|byte| byte < FIRST_COMBINING_BYTE);
    if latin || is_nfc_quick(text.chars()) == IsNormalized::Yes {
        return Cow::Borrowed(text);
    }
    Cow::Owned(text.nfc().map(|(character, _)| character).collect())
}

/// The text's letters and digits, in lower case and NFKC, to compare names however they were typed.
pub(crate) fn folded(text: &str) -> String {
    let characters = text.nfkc().map(|(character, _)| character);
    characters.filter(|found| found.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The start of a user's text, quoted for a message.
pub(crate) fn quoted(text: &str) -> String {
    const SHOWN_CHARACTERS: usize = 40;
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
