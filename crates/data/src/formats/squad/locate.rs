//! Finds an answer's text in its context.

use std::ops::Range;

use crate::io::quoted;

/// How far from its stated offset an answer's text is looked for.
const REPAIR_CHARACTERS: usize = 8;

/// An answer's byte range in the context, and whether it differs from the stated offset.
pub(super) type Located = Result<(Range<usize>, bool), String>;

/// Finds `text` at `offset` characters, or else nearby. If `forgives_spaces`, white space may differ.
pub(super) fn near(context: &str, text: &str, offset: usize, forgives_spaces: bool) -> Located {
    let blank = text.chars().take_while(|found| found.is_whitespace()).count();
    let (text, start) = (text.trim(), offset.saturating_add(blank));
    let exact = |rest: &str| rest.starts_with(text).then_some(text.len());
    let loose = |rest: &str| length_but_for_spaces(rest, text).filter(|_| forgives_spaces);
    if let Some(found) = closest(context, start, exact).or_else(|| closest(context, start, loose)) {
        return Ok(found);
    }
    let stated = context.char_indices().nth(start).map_or(context.len(), |(byte, _)| byte);
    Err(match context.match_indices(text).min_by_key(|(byte, _)| byte.abs_diff(stated)) {
        Some((byte, _)) => format!(
            "has the answer {} at character {offset}, but the nearest place where the context \
             says that is character {}",
            quoted(text),
            context[..byte].chars().count()
        ),
        None => absent(text),
    })
}

/// Finds a text whose offset is not given, if it occurs exactly once.
pub(super) fn anywhere(context: &str, text: &str) -> Located {
    let text = text.trim();
    match (context.find(text), context.rfind(text)) {
        (Some(first), Some(last)) if first == last => Ok((first..first + text.len(), false)),
        (Some(_), _) => Err(format!(
            "has the answer {} several times in its context, and no `answer_start` to say which",
            quoted(text)
        )),
        (None, _) => Err(absent(text)),
    }
}

fn absent(text: &str) -> String {
    format!("has the answer {}, which is not in its context", quoted(text))
}

/// The match nearest to `start`. `length_at` gives the answer's bytes, if a text starts with it.
fn closest(
    context: &str,
    start: usize,
    length_at: impl Fn(&str) -> Option<usize>,
) -> Option<(Range<usize>, bool)> {
    let (mut counts_utf16, mut least, mut best) = (0, REPAIR_CHARACTERS + 1, None);
    let within_reach = start.saturating_add(REPAIR_CHARACTERS + 1);
    for (characters, (byte, found)) in context.char_indices().enumerate().take(within_reach) {
        let distance = match characters.abs_diff(start) {
            0 => 0,
            // Tools in other languages count bytes or UTF-16 units, and drift without bound.
            _ if byte == start || counts_utf16 == start => 1,
            distance => distance,
        };
        if distance < least
            && let Some(length) = length_at(&context[byte..])
        {
            (least, best) = (distance, Some(byte..byte + length));
        }
        counts_utf16 += found.len_utf16();
    }
    best.map(|bytes| (bytes, least > 0))
}

fn length_but_for_spaces(context: &str, text: &str) -> Option<usize> {
    let mut visible =
        context.char_indices().filter(|(byte, own)| *byte == 0 || !own.is_whitespace());
    text.chars().filter(|own| !own.is_whitespace()).try_fold(0, |_, wanted| {
        visible.next().filter(|(_, own)| *own == wanted).map(|(byte, own)| byte + own.len_utf8())
    })
}
