use std::ops::Range;
use std::sync::Arc;

use crate::context::random::Key;
use crate::context::scope::Scope;
use crate::{Error, Result};

/// Which example each index of a tensor's first dimension belongs to.
///
/// Sequences are packed one after another, without padding. Recurrent layers read where they start,
/// and dropout reads each example's place in the whole batch, so that its mask does not depend on
/// how the batch was split. Ops that keep the first dimension keep this too.
///
/// Inside a micro-batch, new `Rows` with its number of examples start at its first example.
///
/// ```
/// # use tealight_core::Rows;
/// let rows = Rows::sequences([3, 1, 2])?;
/// assert_eq!((rows.example_count(), rows.row_count()), (3, 6));
/// assert_eq!(rows.rows_of(2), 4..6);
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rows {
    first_example: usize,
    example_count: usize,
    /// Where each example's rows start, and then the row count. `None` means one row for each.
    offsets: Option<Arc<[u32]>>,
}

impl Rows {
    /// One row for each example.
    pub fn examples(count: usize) -> Self {
        let running =
            Scope::read(|scope| scope.examples.clone()).filter(|examples| examples.len() == count);
        let first_example = running.map_or(0, |examples| examples.start);
        Self { first_example, example_count: count, offsets: None }
    }

    /// One sequence for each example, of these lengths. A length may be zero.
    pub fn sequences(lengths: impl IntoIterator<Item = usize>) -> Result<Self> {
        let (mut offsets, mut end) = (vec![0], 0usize);
        for length in lengths {
            end = end.saturating_add(length);
            let too_many =
                |_| Error::shape("a batch", "holds more than 4 billion tokens. Split it");
            offsets.push(u32::try_from(end).map_err(too_many)?);
        }
        let pooled = Self::examples(offsets.len() - 1);
        Ok(Self { offsets: Some(offsets.into()), ..pooled })
    }

    /// Sets the index of the first of these examples in the whole batch.
    #[must_use]
    pub fn starting_at(self, index: usize) -> Self {
        Self { first_example: index, ..self }
    }

    /// The first example's index in the whole batch.
    pub fn first_example(&self) -> usize {
        self.first_example
    }

    /// The number of examples.
    pub fn example_count(&self) -> usize {
        self.example_count
    }

    /// The size of the first dimension.
    pub fn row_count(&self) -> usize {
        self.offset(self.example_count)
    }

    /// Whether the examples are sequences, and not single rows.
    pub fn is_sequences(&self) -> bool {
        self.offsets.is_some()
    }

    /// The rows of one example, counted from the first one here; none for an example past the last.
    pub fn rows_of(&self, example: usize) -> Range<usize> {
        self.offset(example)..self.offset(example.saturating_add(1))
    }

    /// Each example's number of rows.
    pub fn lengths(&self) -> impl ExactSizeIterator<Item = usize> + '_ {
        (0..self.example_count).map(|example| self.rows_of(example).len())
    }

    /// The same examples with one row each, as after pooling.
    #[must_use]
    pub fn pooled(&self) -> Self {
        Self { offsets: None, ..*self }
    }

    /// Whether these are the examples of the running pass or group, all of them.
    pub(crate) fn is_whole_pass(&self) -> bool {
        Scope::read(|scope| scope.examples.clone())
            == Some(self.first_example..self.first_example + self.example_count)
    }

    /// A sub-stream of `stream` for each row, by its example in the whole batch and its position.
    pub(crate) fn random_keys(&self, stream: Key) -> impl Iterator<Item = Key> {
        (self.first_example..).zip(self.lengths()).flat_map(move |(example, length)| {
            let example = stream.with(example as u64);
            (0..length).map(move |position| example.with(position as u64))
        })
    }

    /// Each row's example in the whole batch, and then its position.
    pub(crate) fn places(&self) -> Vec<u32> {
        let mut places = Vec::with_capacity(2 * self.row_count());
        for (example, length) in (self.first_example..).zip(self.lengths()) {
            places.extend((0..length as u32).flat_map(|position| [example as u32, position]));
        }
        places
    }

    pub(crate) fn offset(&self, example: usize) -> usize {
        let example = example.min(self.example_count);
        self.offsets.as_ref().map_or(example, |offsets| offsets[example] as usize)
    }

    pub(crate) fn slice(&self, examples: Range<usize>) -> Result<Self> {
        let rows = match self.is_sequences() {
            true => Self::sequences(examples.clone().map(|example| self.rows_of(example).len()))?,
            false => Self::examples(examples.len()),
        };
        Ok(rows.starting_at(self.first_example + examples.start))
    }

    /// The rows of parts that follow one another in a batch.
    pub(crate) fn join(parts: &[&Self]) -> Option<Self> {
        let follows =
            |pair: &[&Self]| pair[0].first_example + pair[0].example_count == pair[1].first_example;
        let first = parts.first().filter(|_| parts.windows(2).all(follows))?;
        let joined = Self::sequences(parts.iter().flat_map(|part| part.lengths())).ok()?;
        let joined = joined.starting_at(first.first_example);
        Some(if parts.iter().any(|part| part.is_sequences()) { joined } else { joined.pooled() })
    }

    /// The rows after a reshape to `count` rows, if it merges or splits the rows of every
    /// example alike, as `[batch, time, width]` and `[batch × time, width]` do.
    pub(crate) fn reshaped(&self, count: usize) -> Option<Self> {
        let before = self.row_count();
        if count == before {
            return Some(self.clone());
        }
        if before == 0 || self.lengths().any(|length| !(length * count).is_multiple_of(before)) {
            return None;
        }
        let rows = Self::sequences(self.lengths().map(|length| length * count / before)).ok()?;
        let rows = rows.starting_at(self.first_example);
        Some(if rows.lengths().all(|length| length == 1) { rows.pooled() } else { rows })
    }
}
