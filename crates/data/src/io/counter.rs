//! Counts any number of different keys exactly, in a few MiB.
//!
//! This is an external sort: a full table is spilled to disk as a sorted run, and runs are merged.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

use super::Cache;
use crate::{DataError, Result};

const TABLE_BYTES: usize = 3 << 20;
/// This many runs of one level are merged into one of the next, which keeps few files open.
const RUNS_AT_ONCE: usize = 16;

/// How often a key was added, and when first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Occurrences {
    pub times: u64,
    /// The number of keys, repeats included, that were added before this key's first occurrence.
    pub first: u64,
}

#[derive(Default)]
pub(crate) struct KeyCounter {
    /// Where runs are written. With `None`, everything stays in memory and nothing can fail.
    cache: Option<Cache>,
    keys: Vec<u8>,
    entries: Vec<(Range<usize>, Occurrences)>,
    table: HashTable<usize>,
    /// The sorted runs with their merge levels, the highest level first.
    runs: Vec<(usize, File)>,
    pub added: u64,
}

impl KeyCounter {
    pub fn new(cache: &Cache) -> Self {
        Self { cache: Some(cache.clone()), ..Self::default() }
    }

    pub fn add(&mut self, key: &[u8]) -> Result<()> {
        let Self { keys, entries, table, added, .. } = self;
        let (hash, first) = (xxh3_64(key), *added);
        *added += 1;
        if let Some(&index) = table.find(hash, |&index| keys[entries[index].0.clone()] == *key) {
            entries[index].1.times += 1;
            return Ok(());
        }
        table.insert_unique(hash, entries.len(), |&at| xxh3_64(&keys[entries[at].0.clone()]));
        entries.push((keys.len()..keys.len() + key.len(), Occurrences { times: 1, first }));
        keys.extend_from_slice(key);
        let entry_bytes = size_of::<(Range<usize>, Occurrences, usize)>();
        if keys.len() + entries.len() * entry_bytes < TABLE_BYTES {
            return Ok(());
        }
        self.spill()
    }

    pub fn finish(mut self) -> Result<KeyCounts> {
        if !self.runs.is_empty() {
            self.spill()?;
            return Ok(KeyCounts(Self { runs: self.runs, ..Self::default() }));
        }
        self.sort();
        Ok(KeyCounts(self))
    }

    fn sort(&mut self) {
        let Self { keys, entries, table, .. } = self;
        entries.sort_unstable_by(|left, right| keys[left.0.clone()].cmp(&keys[right.0.clone()]));
        table.clear();
    }

    fn in_memory(&self, visit: &mut CountVisitor) -> Result<()> {
        self.entries.iter().try_for_each(|(key, count)| visit(&self.keys[key.clone()], *count))
    }

    fn spill(&mut self) -> Result<()> {
        let Some(cache) = self.cache.clone() else { return Ok(()) };
        self.sort();
        self.runs.push((0, write_run(&cache, |visit| self.in_memory(visit))?));
        self.keys.clear();
        self.entries.clear();
        while let Some(start) = self.runs.len().checked_sub(RUNS_AT_ONCE)
            && let [(level, _), .., (last, _)] = self.runs[start..]
            && level == last
        {
            let runs = self.runs.split_off(start);
            self.runs.push((level + 1, write_run(&cache, |visit| merge(&runs, visit))?));
        }
        Ok(())
    }
}

type CountVisitor<'a> = dyn FnMut(&[u8], Occurrences) -> Result<()> + 'a;

/// A finished [`KeyCounter`].
pub(crate) struct KeyCounts(KeyCounter);

impl KeyCounts {
    /// Visits each key once, in the order of their bytes.
    pub fn for_each(&self, mut visit: impl FnMut(&[u8], Occurrences) -> Result<()>) -> Result<()> {
        self.0.in_memory(&mut visit)?;
        merge(&self.0.runs, &mut visit)
    }
}

/// An entry of a run is its key's length and its count, as three `u64`, and then the key.
fn write_run(cache: &Cache, entries: impl FnOnce(&mut CountVisitor) -> Result<()>) -> Result<File> {
    let mut output = BufWriter::new(cache.temporary_file().map_err(DataError::storage)?);
    entries(&mut |key, Occurrences { times, first }| {
        let header = [key.len() as u64, times, first].map(u64::to_le_bytes);
        let written = output.write_all(header.as_flattened()).and_then(|()| output.write_all(key));
        written.map_err(DataError::storage)
    })?;
    output.into_inner().map_err(|error| DataError::storage(error.into_error()))
}

fn merge(runs: &[(usize, File)], visit: &mut CountVisitor) -> Result<()> {
    let opened = runs.iter().map(|(_, file)| RunReader::open(file));
    let mut readers = opened.collect::<io::Result<Vec<_>>>().map_err(DataError::storage)?;
    let mut key = Vec::new();
    loop {
        readers.retain(|reader| reader.count.is_some());
        let Some(lowest) = readers.iter().map(|reader| &reader.key).min() else { return Ok(()) };
        key.clone_from(lowest);
        let mut sum = Occurrences { times: 0, first: u64::MAX };
        for reader in readers.iter_mut().filter(|reader| reader.key == key) {
            if let Some(Occurrences { times, first }) = reader.count {
                sum = Occurrences { times: sum.times + times, first: sum.first.min(first) };
            }
            reader.advance().map_err(DataError::storage)?;
        }
        visit(&key, sum)?;
    }
}

struct RunReader<'a> {
    input: BufReader<&'a File>,
    key: Vec<u8>,
    /// `None` at the run's end.
    count: Option<Occurrences>,
}

impl<'a> RunReader<'a> {
    fn open(mut file: &'a File) -> io::Result<Self> {
        file.rewind()?;
        let mut reader = Self { input: BufReader::new(file), key: Vec::new(), count: None };
        reader.advance().map(|()| reader)
    }

    fn advance(&mut self) -> io::Result<()> {
        self.count = None;
        if self.input.fill_buf()?.is_empty() {
            return Ok(());
        }
        let mut header = [[0; 8]; 3];
        self.input.read_exact(header.as_flattened_mut())?;
        let [len, times, first] = header.map(u64::from_le_bytes);
        self.count = Some(Occurrences { times, first });
        self.key.resize(len as usize, 0);
        self.input.read_exact(&mut self.key)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::random::random;

    #[test]
    fn counts_from_many_runs_are_those_of_one_table() -> Result<()> {
        let mut counter = KeyCounter::new(&Cache { folder: None, limit_bytes: 0 });
        let mut expected = BTreeMap::new();
        for first in 0..5000 {
            let key = (random(1, first) % 700).to_string().into_bytes();
            counter.add(&key)?;
            expected.entry(key).or_insert(Occurrences { times: 0, first }).times += 1;
            if first % 17 == 0 {
                counter.spill()?;
            }
        }
        assert_eq!(counter.runs[0].0, 2);
        let mut found = Vec::new();
        counter.finish()?.for_each(|key, count| {
            found.push((key.to_vec(), count));
            Ok(())
        })?;
        assert_eq!(found, Vec::from_iter(expected));
        Ok(())
    }
}
