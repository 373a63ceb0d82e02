//! A data set's examples sorted by length, on disk.

use std::collections::BTreeMap;

use super::{Indexed, blocks};
use crate::Result;
use crate::io::{Cache, IndexWriter, Indices};
use crate::random::{permute, random};

/// The indices of one length are written this many at a time, so that one pass sorts them.
const CHUNK: usize = 512;

/// The examples of one length.
#[derive(Default)]
struct Bucket {
    length: usize,
    /// The bucket's first position in the sorted order.
    start: usize,
    /// Where each full chunk starts on disk.
    chunks: Vec<usize>,
    /// The indices that did not fill a chunk.
    rest: Vec<usize>,
}

impl Bucket {
    fn len(&self) -> usize {
        self.chunks.len() * CHUNK + self.rest.len()
    }
}

pub(crate) struct Buckets {
    buckets: Vec<Bucket>,
    indices: Indices,
}

impl Buckets {
    pub fn sort(source: &dyn Indexed, cache: &Cache) -> Result<Self> {
        let mut by_length = BTreeMap::<usize, Bucket>::new();
        let mut indices = IndexWriter::new(cache);
        for block in blocks(source.len()) {
            for (index, length) in block.clone().zip(source.lengths(block)?) {
                let bucket = by_length.entry(length).or_default();
                bucket.rest.push(index);
                if bucket.rest.len() == CHUNK {
                    bucket.chunks.push(indices.len());
                    bucket.rest.drain(..).try_for_each(|index| indices.push(index))?;
                }
            }
        }
        let mut end = 0;
        let buckets = by_length.into_iter().map(|(length, bucket)| {
            let start = end;
            end += bucket.len();
            Bucket { length, start, ..bucket }
        });
        Ok(Self { buckets: buckets.collect(), indices: indices.finish()? })
    }

    /// The length at each position, which no shuffle changes.
    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        self.buckets.iter().flat_map(|bucket| std::iter::repeat_n(bucket.length, bucket.len()))
    }

    /// The example's index at a position. A `shuffle` key permutes the examples of each length.
    pub fn index_at(&self, position: usize, shuffle: Option<u64>) -> Result<usize> {
        let following = self.buckets.partition_point(|bucket| bucket.start <= position);
        let bucket = &self.buckets[following - 1];
        let mut rank = position - bucket.start;
        if let Some(key) = shuffle {
            rank = permute(rank, bucket.len(), random(key, bucket.length as u64));
        }
        match bucket.chunks.get(rank / CHUNK) {
            Some(chunk) => self.indices.get(chunk + rank % CHUNK),
            None => Ok(bucket.rest[rank % CHUNK]),
        }
    }
}
