//! How a batch is split into micro-batches.

use std::fmt;
use std::ops::Range;

use tealight_core::{Error, Result};
use tealight_data::Batch;

#[derive(Clone, Copy, Default)]
pub(crate) struct MicroBatching {
    pub examples: Option<usize>,
    pub tokens: Option<usize>,
    pub planned_tokens: Option<usize>,
    /// Passes hold whole groups of so many examples, and at least one.
    pub group: Option<usize>,
    /// Lets a pass's last example run over the limit. Dry runs set this, because such a
    /// pass is at least as heavy as any that other examples could make.
    pub overfills: bool,
}

impl MicroBatching {
    pub fn is_left_to_planner(&self) -> bool {
        self.examples.is_none() && self.tokens.is_none()
    }

    pub fn without_plan(self) -> Self {
        Self { planned_tokens: None, ..self }
    }

    pub fn token_limit(&self) -> Option<usize> {
        self.tokens.or(self.planned_tokens)
    }

    pub fn check(&self) -> Result<()> {
        match self.examples == Some(0) || self.tokens == Some(0) {
            true => Err(Error::setting("the micro-batch size", 0, "at least 1")),
            false => Ok(()),
        }
    }

    pub fn split(&self, batch: &Batch) -> Vec<Range<usize>> {
        let (most_examples, most_tokens) =
            (self.examples.unwrap_or(usize::MAX), self.token_limit().unwrap_or(usize::MAX));
        let (mut parts, mut tokens) = (Vec::<Range<usize>>::new(), 0);
        let (lengths, size) = (Vec::from_iter(batch.lengths()), self.group.unwrap_or(1));
        for (index, group) in lengths.chunks(size).enumerate() {
            let (start, length) = (index * size, group.iter().sum::<usize>());
            let has_room = tokens + if self.overfills { 1 } else { length } <= most_tokens;
            match parts.last_mut().filter(|part| has_room && part.len() < most_examples) {
                Some(part) => (part.end, tokens) = (start + group.len(), tokens + length),
                None => {
                    parts.push(start..start + group.len());
                    tokens = length;
                }
            }
        }
        parts
    }
}

/// The user's options only. Checkpoints store this text and compare it.
impl fmt::Display for MicroBatching {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [examples, tokens] = [self.examples, self.tokens]
            .map(|most| most.map_or("any".into(), |most| most.to_string()));
        write!(formatter, "passes of {examples} examples and {tokens} tokens")
    }
}
