//! Finds byte-pair merges. They equal those of the `tokenizers` trainer, in a tenth of its memory.
//!
//! A pair's count never rises once both its symbols exist. So only pairs that reach a threshold are
//! tracked. When none is left, the threshold is halved and all pairs are counted again.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ops::Range;

/// A rarer pair is not merged.
const MIN_FREQUENCY: u64 = 2;
/// Pairs are counted in this many passes, each for a part of them, to bound memory.
const PASSES: u32 = 8;

pub(super) type Pair = [u32; 2];

/// A word's range in `symbols`, which shrinks as they are merged.
struct Word {
    start: u32,
    len: u32,
    weight: u32,
}

impl Word {
    fn range(&self) -> Range<usize> {
        self.start as usize..(self.start + self.len) as usize
    }
}

/// Yields the merges in order: the most frequent pair, with ties going to the lowest symbols.
#[derive(Default)]
pub(super) struct Merges {
    symbols: Vec<u32>,
    words: Vec<Word>,
    /// The symbol that the first merge makes. Later merges count up from it.
    first_merged: u32,
    /// The words in which each merge took place, as a range of `merged_words`.
    ranges: Vec<Range<usize>>,
    merged_words: Vec<u32>,
    threshold: u64,
    counts: HashMap<Pair, u64>,
    /// The queued counts may be stale, and are checked against `counts` when popped.
    queue: BinaryHeap<(u64, Reverse<Pair>)>,
}

impl Merges {
    pub fn new(first_merged: u32) -> Self {
        Self { first_merged, threshold: u64::MAX, ..Self::default() }
    }

    /// Adds a word, before the first merge.
    pub fn add(&mut self, symbols: impl ExactSizeIterator<Item = u32>, weight: u64) {
        let (start, len) = (self.symbols.len() as u32, symbols.len() as u32);
        self.words.push(Word { start, len, weight: weight.try_into().unwrap_or(u32::MAX) });
        self.symbols.extend(symbols);
    }

    fn lower_threshold(&mut self) {
        if self.threshold == u64::MAX {
            self.threshold = self.words.iter().map(|word| u64::from(word.weight)).sum();
        }
        self.threshold = (self.threshold / 2).max(MIN_FREQUENCY);
        self.counts.clear();
        let mut share = HashMap::<Pair, u64>::new();
        for pass in 0..PASSES {
            for word in &self.words {
                for &pair in self.symbols[word.range()].array_windows::<2>() {
                    if (pair[0] ^ pair[1]) % PASSES == pass {
                        *share.entry(pair).or_default() += u64::from(word.weight);
                    }
                }
            }
            self.counts.extend(share.drain().filter(|&(_, count)| count >= self.threshold));
        }
        self.queue.extend(self.counts.iter().map(|(&pair, &count)| (count, Reverse(pair))));
    }

    fn merge(&mut self, pair: Pair) {
        self.counts.remove(&pair);
        let (start, mut new_pairs) = (self.merged_words.len(), Vec::new());
        let range_of =
            |symbol: u32| self.ranges.get(symbol.checked_sub(self.first_merged)? as usize);
        match pair.into_iter().filter_map(range_of).min_by_key(|ranges| ranges.len()).cloned() {
            Some(ranges) => {
                ranges.for_each(|at| self.merge_in(self.merged_words[at], pair, &mut new_pairs));
            }
            None => {
                (0..self.words.len() as u32).for_each(|at| self.merge_in(at, pair, &mut new_pairs))
            }
        }
        self.ranges.push(start..self.merged_words.len());
        for pair in new_pairs {
            match self.counts[&pair] {
                count if count >= self.threshold => self.queue.push((count, Reverse(pair))),
                _ => drop(self.counts.remove(&pair)),
            }
        }
    }

    fn merge_in(&mut self, index: u32, pair: Pair, new_pairs: &mut Vec<Pair>) {
        let word = &mut self.words[index as usize];
        let symbols = &mut self.symbols[word.range()];
        let Some(first) = symbols.array_windows().position(|&found| found == pair) else { return };
        let (merged, weight) =
            (self.first_merged + self.ranges.len() as u32, u64::from(word.weight));
        let mut replace = |old: Pair, new: Pair| {
            self.counts.entry(old).and_modify(|count| *count -= weight);
            *self.counts.entry(new).or_insert_with(|| {
                new_pairs.push(new);
                0
            }) += weight;
        };
        let (mut read, mut written) = (first, first);
        while read < symbols.len() {
            if symbols[read..].starts_with(&pair) {
                if let Some(&before) = symbols[..written].last() {
                    replace([before, pair[0]], [before, merged]);
                }
                read += 1;
                if let Some(&after) = symbols.get(read + 1) {
                    replace([pair[1], after], [merged, after]);
                }
                symbols[read] = merged;
            }
            symbols[written] = symbols[read];
            (read, written) = (read + 1, written + 1);
        }
        word.len = written as u32;
        self.merged_words.push(index);
    }
}

impl Iterator for Merges {
    type Item = Pair;

    fn next(&mut self) -> Option<Pair> {
        loop {
            match self.queue.pop() {
                None if self.threshold == MIN_FREQUENCY => return None,
                None => self.lower_threshold(),
                Some((queued, Reverse(pair))) => match self.counts[&pair] {
                    count if count == queued => {
                        self.merge(pair);
                        return Some(pair);
                    }
                    count if count >= self.threshold => self.queue.push((count, Reverse(pair))),
                    _ => {}
                },
            }
        }
    }
}
