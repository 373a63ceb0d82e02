//! Splits attention into groups of heads that fit the scratch space.
//!
//! A group's sequences are padded to one length, so that one cuBLAS call serves them all. Sorting
//! the sequences by length keeps the padding small.

use std::cmp::Reverse;

use crate::{Heads, PADDED_SIDE};

/// As in `device/attention.cu`. The table of sequences must fit in a launch's parameters.
const MAX_SEQUENCES: usize = 192;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Sequence {
    number: u32,
    first_query: u32,
    queries: u32,
    first_key: u32,
    keys: u32,
}

/// Mirrors `Group` in `device/attention.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Group {
    sequences: [Sequence; MAX_SEQUENCES],
    sequence_count: u32,
    first_head: u32,
    heads: u32,
    all_heads: u32,
    per_key_head: u32,
    head_width: u32,
    first_position: u32,
    query_rows: u32,
    key_rows: u32,
    window: u32,
    is_causal: bool,
}

impl Group {
    /// The number of matrices, and their padded queries, keys and features.
    pub fn shape(&self) -> [usize; 4] {
        let matrices = self.sequence_count as usize * self.heads as usize;
        [matrices, self.query_rows as usize, self.key_rows as usize, self.head_width as usize]
    }

    /// Whether the keys are [read in place](Heads::reads_in_place), for one query at a time.
    pub fn reads_in_place(&self) -> bool {
        self.query_rows == 1
    }

    /// The group for each tile of queries. There is at least one, so that all keys get a gradient.
    pub fn tiles(&self) -> impl Iterator<Item = Self> {
        let longest = self.sequences.iter().map(|sequence| sequence.queries).fold(1, u32::max);
        (0..longest)
            .step_by(self.query_rows as usize)
            .map(|first_position| Self { first_position, ..*self })
    }
}

/// `space` is the scratch space's length: at least the start of [`Heads::scratch_lens`].
pub(super) fn groups(heads: &Heads<'_>, space: usize) -> Vec<Group> {
    let sequence = |number| {
        let [[first_query, queries], [first_key, keys]] =
            heads.rows(number).map(|rows| [rows.start as u32, rows.len() as u32]);
        Sequence { number: number as u32, first_query, queries, first_key, keys }
    };
    let mut sequences = Vec::from_iter((0..heads.sequences()).map(sequence));
    sequences.sort_by_key(|sequence| Reverse((sequence.keys, sequence.queries)));

    let (mut groups, mut rest) = (Vec::new(), &sequences[..]);
    while let [first, others @ ..] = rest {
        let (keys, mut queries, mut count) = (first.keys as usize, first.queries as usize, 1);
        let fitting = |queries| space / heads.scratch_for(queries, keys);
        for next in others.iter().take(MAX_SEQUENCES - 1) {
            let longest = queries.max(next.queries as usize);
            if fitting(longest) < (count + 1) * heads.count {
                break;
            }
            (queries, count) = (longest, count + 1);
        }
        while fitting(queries) == 0 {
            queries = queries.div_ceil(2);
        }
        let heads_at_once = fitting(queries).min(heads.count);
        let padding = if heads.reads_in_place(queries) { 1 } else { PADDED_SIDE };
        let mut table = [Sequence::default(); MAX_SEQUENCES];
        table[..count].copy_from_slice(&rest[..count]);
        groups.extend((0..heads.count).step_by(heads_at_once).map(|first_head| Group {
            sequences: table,
            sequence_count: count as u32,
            first_head: first_head as u32,
            heads: heads_at_once.min(heads.count - first_head) as u32,
            all_heads: heads.count as u32,
            per_key_head: heads.per_key_head() as u32,
            head_width: heads.width as u32,
            first_position: 0,
            query_rows: queries.max(1).next_multiple_of(padding) as u32,
            key_rows: keys.max(1).next_multiple_of(PADDED_SIDE) as u32,
            window: heads.window,
            is_causal: heads.is_causal,
        }));
        rest = &rest[count..];
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Location;

    #[test]
    fn many_short_sequences_take_few_groups() {
        let ends = (0..300).scan(0, |end, number| Some(*end).inspect(|_| *end += 5 + number % 40));
        let offsets = &Vec::from_iter(ends);
        let heads = Heads::new(8, 64, [offsets, offsets]);

        let groups = groups(&heads, *heads.scratch_lens(Location::Cuda(0)).end());

        assert!(groups.len() <= 4, "{} groups", groups.len());
    }
}
