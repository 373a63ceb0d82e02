//! Shows an example to a person, with its trained parts marked.

use super::record::Record;
use crate::{PretrainedTokenizer, Result};

/// A longer part is shown by this many characters from each end.
const END_CHARACTERS: usize = 300;

pub(super) fn marked(record: &Record, tokenizer: &PretrainedTokenizer) -> Result<String> {
    let (mut shown, mut done, mut before) = (String::new(), 0, String::new());
    for (end, mark) in record.trained.iter().flat_map(|span| [(span.start, '⟦'), (span.end, '⟧')])
    {
        // Decoded from the start, because a part by itself may lose its first space.
        let text = tokenizer.decode_with_special_tokens(&record.ids[..end])?;
        shown += &match text.strip_prefix(&before) {
            Some(part) => printable(part),
            None => printable(&tokenizer.decode_with_special_tokens(&record.ids[done..end])?),
        };
        shown.push(mark);
        (done, before) = (end, text);
    }
    Ok(shown)
}

fn printable(text: &str) -> String {
    let mut characters = Vec::from_iter(text.chars());
    if characters.len() > 3 * END_CHARACTERS {
        characters.splice(END_CHARACTERS..characters.len() - END_CHARACTERS, " […] ".chars());
    }
    let shown = |character: char| match character {
        '\n' | '\t' => character.to_string(),
        // The marks themselves, and what turns the direction of the text.
        '⟦' | '⟧' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
            character.escape_unicode().to_string()
        }
        _ if character.is_control() => character.escape_debug().to_string(),
        _ => character.to_string(),
    };
    characters.into_iter().map(shown).collect()
}
