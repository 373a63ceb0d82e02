//! Holds examples out by their content, so that copies stay together, and an example stays on its
//! side when others come or go.

use std::collections::{HashMap, HashSet};

use super::{Indexed, blocks};
use crate::Result;
use crate::io::{Cache, IndexWriter, Indices};
use crate::random::random;

/// The indices to train on and those held out, both ascending.
///
/// An example is held out if the draw from its hash is below `fraction`. So that each group is on
/// both sides, so is the one with the group's lowest draw, and the one with its highest never is.
pub(super) fn sample_by_content(
    source: &dyn Indexed,
    key: u64,
    fraction: f64,
    most_examples: Option<usize>,
    cache: &Cache,
) -> Result<[Indices; 2]> {
    let draw = |hash: usize| random(key, hash as u64);
    let mut extremes = HashMap::<usize, (u64, u64)>::new();
    for block in blocks(source.len()) {
        let draws = source.content_hashes(block.clone())?.into_iter().map(draw);
        for (group, own) in source.groups(block)?.into_iter().zip(draws) {
            let (lowest, highest) = extremes.entry(group).or_insert((own, own));
            (*lowest, *highest) = (own.min(*lowest), own.max(*highest));
        }
    }
    let has_room_for_each = most_examples.is_none_or(|most| extremes.len() <= most);
    let (lowest, highest): (HashSet<_>, HashSet<_>) = extremes.into_values().unzip();
    let threshold = (fraction * u64::MAX as f64) as u64;
    let mut parts = [IndexWriter::new(cache), IndexWriter::new(cache)];
    for block in blocks(source.len()) {
        for (index, own) in block.clone().zip(source.content_hashes(block)?.into_iter().map(draw)) {
            let is_drawn = own < threshold || (has_room_for_each && lowest.contains(&own));
            parts[usize::from(is_drawn && !highest.contains(&own))].push(index)?;
        }
    }
    let [kept, held_out] = parts;
    Ok([kept.finish()?, held_out.finish()?])
}
