//! Chooses the examples to hold out. The choice never depends on the training seed.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::views::{Selection, Span};
use super::{ExampleStream, Indexed, Source, blocks};
use crate::io::{Cache, NumberWriter, Numbers};
use crate::random::random;
use crate::{DataError, HoldOut, Result};

/// Any constant would do, but changing it changes every user's validation set.
const SAMPLE_KEY: u64 = u64::from_le_bytes(*b"held out");

#[derive(Clone, Copy, Debug)]
pub(crate) enum SplitRule {
    /// The last groups, whole. Groups rise with the index.
    End,
    /// The same share of every group, at random.
    Sample,
}

#[derive(Clone)]
pub(super) struct Split {
    /// The part to train on and the part held out.
    pub parts: [Source; 2],
    /// The limit on the examples held out, if the parts might differ without it.
    pub limit: Option<usize>,
}

pub(super) fn split(
    source: &Source,
    rule: SplitRule,
    held_out: HoldOut,
    cache: &Cache,
) -> Result<Split> {
    let HoldOut { fraction, most_examples } = held_out;
    check(fraction)?;
    let (parts, is_limited) = match (source, rule) {
        (Source::Indexed(parent), _)
            if fraction == 0.0 || parent.len() == 0 || most_examples == Some(0) =>
        {
            (cut(parent, parent.len()), most_examples == Some(0))
        }
        (Source::Indexed(parent), SplitRule::End) => {
            let start = end_start(&**parent, fraction)?;
            let earliest = most_examples.map_or(Ok(0), |most| start_of_last(&**parent, most))?;
            (cut(parent, start.max(earliest)), earliest > start)
        }
        (Source::Indexed(parent), SplitRule::Sample) => {
            let lowered = held_out.fraction_of(parent.len());
            let part =
                |indices| Source::Indexed(Arc::new(Selection { parent: parent.clone(), indices }));
            (sample(&**parent, lowered, cache)?.map(part), lowered < fraction)
        }
        // Looking for held-out examples in an endless stream would never end.
        (Source::Stream(_), _) if fraction == 0.0 => {
            ([source.clone(), Source::Stream(Arc::new(|_| Box::new(std::iter::empty())))], false)
        }
        (Source::Stream(open), _) => {
            let part = |is_held_out| {
                let open = open.clone();
                Source::Stream(Arc::new(move |epoch| {
                    stream_part(open(epoch), held_out, is_held_out)
                }))
            };
            ([false, true].map(part), true)
        }
    };
    Ok(Split { parts, limit: most_examples.filter(|_| is_limited) })
}

/// A stream's length is unknown, so it is sampled until the limit is reached, and the rest trains.
fn stream_part(examples: ExampleStream, held_out: HoldOut, is_held_out: bool) -> ExampleStream {
    let threshold = (held_out.fraction * u64::MAX as f64) as u64;
    let mut room = held_out.most_examples.unwrap_or(usize::MAX);
    let marked = examples.zip(0..).map_while(move |(example, position)| {
        if room == 0 && is_held_out {
            return None;
        }
        let is_drawn = room > 0 && random(SAMPLE_KEY, position) < threshold;
        room -= usize::from(is_drawn);
        Some((is_drawn == is_held_out || example.is_err()).then_some(example))
    });
    Box::new(marked.flatten())
}

fn check(fraction: f64) -> Result<()> {
    if !(0.0..1.0).contains(&fraction) {
        let problem = format!("cannot hold out {fraction}. Give a fraction from 0 to below 1");
        return Err(DataError::bad_option("split", problem));
    }
    Ok(())
}

fn cut(parent: &Arc<dyn Indexed>, at: usize) -> [Source; 2] {
    [0..at, at..parent.len()]
        .map(|range| Source::Indexed(Arc::new(Span { parent: parent.clone(), range })))
}

/// The share of `count` to hold out: at least one, unless none is asked for.
fn share(count: usize, fraction: f64) -> usize {
    ((count as f64 * fraction).round() as usize).max(usize::from(fraction > 0.0))
}

/// The first example of the last `fraction` of the groups. The first group always trains.
fn end_start(source: &dyn Indexed, fraction: f64) -> Result<usize> {
    let group = |index: usize| source.groups(index..index + 1).map(|groups| groups[0]);
    let (first, last) = (group(0)?, group(source.len() - 1)?);
    let groups = last - first + 1;
    let first_held_out = last + 1 - share(groups, fraction).min(groups - 1);
    partition_point(source.len(), |index| Ok(group(index)? < first_held_out))
}

/// The first example of the whole groups among the last `count` examples, or else of the last group.
fn start_of_last(source: &dyn Indexed, count: usize) -> Result<usize> {
    let group = |index: usize| source.groups(index..index + 1).map(|groups| groups[0]);
    let Some(too_early) = (source.len() - 1).checked_sub(count) else { return Ok(0) };
    let first_held_out = (group(too_early)? + 1).min(group(source.len() - 1)?);
    partition_point(source.len(), |index| Ok(group(index)? < first_held_out))
}

/// The first index below `len` that is not `before`, by bisection; `len` if there is none.
pub(crate) fn partition_point(len: usize, before: impl Fn(usize) -> Result<bool>) -> Result<usize> {
    let (mut low, mut high) = (0, len);
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if before(middle)? { (middle + 1, high) } else { (low, middle) };
    }
    Ok(low)
}

#[derive(Default)]
struct Quota {
    unseen: usize,
    wanted: usize,
}

/// The indices to train on and those held out, both rising. Selection sampling gives exact counts
/// in one pass.
pub(crate) fn sample(parent: &dyn Indexed, fraction: f64, cache: &Cache) -> Result<[Numbers; 2]> {
    check(fraction)?;
    let mut quotas = quotas(parent, fraction)?;
    let [mut kept, mut held_out] = [NumberWriter::new(cache), NumberWriter::new(cache)];
    for block in blocks(parent.len()) {
        for (index, group) in block.clone().zip(parent.groups(block)?) {
            let quota = quotas.entry(group).or_default();
            let draw = (u128::from(random(SAMPLE_KEY, index as u64)) * quota.unseen as u128) >> 64;
            quota.unseen -= 1;
            if draw < quota.wanted as u128 {
                quota.wanted -= 1;
                held_out.push(index)?;
            } else {
                kept.push(index)?;
            }
        }
    }
    Ok([kept.finish()?, held_out.finish()?])
}

/// Rounds the running total, so that many small groups still add up to the fraction. Every group
/// keeps an example to train on.
fn quotas(source: &dyn Indexed, fraction: f64) -> Result<BTreeMap<usize, Quota>> {
    let mut quotas = BTreeMap::<usize, Quota>::new();
    for block in blocks(source.len()) {
        for group in source.groups(block)? {
            quotas.entry(group).or_default().unseen += 1;
        }
    }
    let (mut seen, mut granted) = (0, 0);
    for quota in quotas.values_mut().filter(|quota| quota.unseen > 1) {
        seen += quota.unseen;
        quota.wanted = (share(seen, fraction) - granted).min(quota.unseen - 1);
        granted += quota.wanted;
    }
    Ok(quotas)
}
