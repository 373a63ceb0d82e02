//! Byte-level pre-tokenization for a learnt tokenizer. It skips the offsets that `tokenizers`
//! tracks, which take most of that library's time.

use std::sync::LazyLock;

use regex::Regex;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use super::definition::RUN;

/// Splits a text that starts with a space into runs of letters, digits and other symbols.
pub(super) fn runs(text: &str) -> impl Iterator<Item = &str> {
    static RUNS: LazyLock<Regex> = LazyLock::new(|| Regex::new(RUN).expect("a constant"));
    let is_one_run =
        !text.is_empty() && text.bytes().skip(1).all(|byte| byte.is_ascii_alphabetic());
    let found = (!is_one_run).then(|| RUNS.find_iter(text).map(|run| run.as_str()));
    is_one_run.then_some(text).into_iter().chain(found.into_iter().flatten())
}

/// A run in the byte-level alphabet: one printable character for each byte.
pub(super) fn byte_level(run: &str) -> String {
    run.bytes().map(character_of).collect()
}

pub(super) fn character_of(byte: u8) -> char {
    // A printable byte stands for itself, and the others take the characters from U+0100 on.
    static CHARACTERS: LazyLock<Vec<char>> = LazyLock::new(|| {
        let (alphabet, mut spare) = (ByteLevel::alphabet(), '\u{100}'..);
        let substitute = |own| if alphabet.contains(&own) { Some(own) } else { spare.next() };
        ('\0'..='\u{ff}').filter_map(substitute).collect()
    });
    CHARACTERS[usize::from(byte)]
}
