//! The special tokens that a tokenizer puts around one text, or around a pair.

use tokenizers::{Encoding, Token, Tokenizer};

use crate::Field;
use crate::tokenizers::library::guarded;

/// Stand for the two texts. No token has such an id.
const TEXT_IDS: [u32; 2] = [u32::MAX - 1, u32::MAX];

pub(crate) struct Template {
    pub before: Vec<u32>,
    pub between: Vec<u32>,
    pub after: Vec<u32>,
    /// The segment id of the second text and what follows it.
    pub second_segment: u32,
}

impl Template {
    pub(super) fn of(tokenizer: &Tokenizer, is_pair: bool) -> tokenizers::Result<Self> {
        let text = |index: usize| {
            let token = Token::new(TEXT_IDS[index], "a".into(), (0, 1));
            Encoding::from_tokens(vec![token], index as u32)
        };
        let whole = guarded(|| tokenizer.post_process(text(0), is_pair.then(|| text(1)), true))?;
        let ids = whole.get_ids();
        let position = |index: usize| ids.iter().position(|&id| id == TEXT_IDS[index]);
        let (first, last) = (position(0).zip(position(is_pair.into())))
            .filter(|(first, last)| first <= last)
            .ok_or("its post-processor drops or reorders texts")?;
        let template = Self {
            before: ids[..first].into(),
            between: ids.get(first + 1..last).unwrap_or_default().into(),
            after: ids[last + 1..].into(),
            second_segment: whole.get_type_ids().get(last).copied().unwrap_or(0),
        };
        let mut special = template.before.iter().chain(&template.between).chain(&template.after);
        if let Some(id) = special.find(|&&id| tokenizer.id_to_token(id).is_none()) {
            return Err(format!("it puts the id {id} around texts, but has no such token").into());
        }
        Ok(template)
    }

    pub fn len(&self) -> usize {
        self.before.len() + self.between.len() + self.after.len()
    }

    /// The ids of a pair, and where the second text starts among them.
    pub fn join(&self, first: &[u32], second: &[u32]) -> (Vec<u32>, usize) {
        let ids = [&self.before, first, &self.between, second, &self.after].concat();
        (ids, self.before.len() + first.len() + self.between.len())
    }
}

/// A model's two inputs: the ids, and the segment that each is in.
pub(crate) fn inputs(ids: Vec<u32>, second_start: usize, second_segment: u32) -> [Field; 2] {
    let segment = |position| if position < second_start { 0 } else { second_segment };
    let segments = Vec::from_iter((0..ids.len()).map(segment));
    [Field::id_sequence(ids), Field::id_sequence(segments)]
}
