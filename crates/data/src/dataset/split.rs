//! Chooses the examples to hold out. The choice never depends on the training seed.

use std::collections::BTreeMap;
use std::ops::Range;

use super::content_split::sample_by_content;
use super::{ExampleStream, Indexed, Selection, Source, Subset, blocks};
use crate::io::{Cache, IndexWriter, Indices};
use crate::random::random;
use crate::{DataError, Dataset, Result};

/// Any constant would do, but changing it changes every user's validation set.
const SAMPLE_KEY: u64 = u64::from_le_bytes(*b"held out");

#[derive(Clone, Copy, Debug)]
pub(crate) enum SplitRule {
    /// Holds out the last groups, whole. Group numbers must ascend with the index.
    End,
    /// Holds out the same share of every group at random: a stratified sample.
    Sample,
    /// Holds out about that share, by a hash of each example's content.
    Content {
        /// A part that is split again needs other draws than those that chose it.
        earlier_splits: u64,
    },
}

impl Dataset {
    /// Splits into a training part and a held-out validation part.
    ///
    /// Held out are the last lines of a running text, the same share of each class of a table,
    /// and a random sample of anything else. The sample is the same in every run, whatever the
    /// seed. An iterator is sampled by position, so it should keep its order between epochs.
    ///
    /// [Pictures](crate::Images) are chosen by their content, so their share is approximate.
    #[must_use]
    pub fn split(&self, held_out: impl Into<HoldOut>) -> (Self, Self) {
        let held_out = held_out.into();
        let ([train, validation], is_limited) = match self.split_source(held_out) {
            Ok((parts, is_limited)) => (parts.map(Ok), is_limited),
            Err(error) => ([Err(error.clone()), Err(error)], false),
        };
        let mut fingerprint = self.fingerprint.text("split").number(held_out.fraction.to_bits());
        if is_limited && let Some(limit) = held_out.most_examples {
            fingerprint = fingerprint.number(limit as u64);
        }
        let mut split_rule = self.split_rule;
        if let SplitRule::Content { earlier_splits } = &mut split_rule {
            *earlier_splits += 1;
            fingerprint = fingerprint.text("by content");
        }
        let part =
            |source, number| Self { split_rule, ..self.derive(source, fingerprint.number(number)) };
        (part(train, 0), Self { is_augmented: false, ..part(validation, 1) })
    }

    /// The two parts, and whether [`HoldOut::at_most`] may have changed them.
    fn split_source(&self, held_out: HoldOut) -> Result<([Source; 2], bool)> {
        let (source, HoldOut { fraction, most_examples }) = (self.source()?, held_out);
        check(fraction)?;
        let parent = match source {
            Source::Indexed(parent) => parent,
            // Looking for held-out examples in an endless stream would never end.
            Source::Stream(_) if fraction == 0.0 => {
                return Ok(([source.clone(), Source::stream(|_| std::iter::empty())], false));
            }
            Source::Stream(open) => {
                let part = |is_held_out| {
                    let open = open.clone();
                    Source::stream(move |epoch| stream_part(open(epoch), held_out, is_held_out))
                };
                return Ok(([false, true].map(part), true));
            }
        };
        let len = parent.len();
        let split_at = |at| [0..at, at..len].map(Selection::Range);
        let (selections, is_limited) = match self.split_rule {
            _ if fraction == 0.0 || len == 0 || most_examples == Some(0) => {
                (split_at(len), most_examples == Some(0))
            }
            SplitRule::End => {
                let start = end_start(&**parent, fraction)?;
                let earliest =
                    most_examples.map_or(Ok(0), |most| start_of_last(&**parent, most))?;
                (split_at(start.max(earliest)), earliest > start)
            }
            SplitRule::Sample => {
                let lowered = held_out.fraction_of(len);
                let indices = sample(len, |range| parent.groups(range), lowered, &self.cache)?;
                (indices.map(Selection::List), lowered < fraction)
            }
            SplitRule::Content { earlier_splits } => {
                let (key, lowered) =
                    (random(SAMPLE_KEY, earlier_splits), held_out.fraction_of(len));
                let indices =
                    sample_by_content(&**parent, key, lowered, most_examples, &self.cache)?;
                (indices.map(Selection::List), most_examples.is_some_and(|most| most < len))
            }
        };
        let part = |selection| Source::indexed(Subset { parent: parent.clone(), selection });
        Ok((selections.map(part), is_limited))
    }
}

/// A stream's length is unknown, so it is sampled only until the limit is reached.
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

/// The share of `count` to hold out: at least one, unless none is asked for.
fn share(count: usize, fraction: f64) -> usize {
    ((count as f64 * fraction).round() as usize).max(usize::from(fraction > 0.0))
}

/// The first example of the last `fraction` of the groups. The first group is never held out.
fn end_start(source: &dyn Indexed, fraction: f64) -> Result<usize> {
    let group = |index: usize| source.groups(index..index + 1).map(|groups| groups[0]);
    let (first, last) = (group(0)?, group(source.len() - 1)?);
    let groups = last - first + 1;
    let first_held_out = last + 1 - share(groups, fraction).min(groups - 1);
    partition_point(source.len(), |index| Ok(group(index)? < first_held_out))
}

/// Where the whole groups among the last `count` examples start, or else the last group.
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

/// How many of a group's examples are still to come, and how many of those to hold out.
#[derive(Default)]
struct Quota {
    unseen: usize,
    wanted: usize,
}

/// The indices to train on and those held out, both ascending. Selection sampling gives exact
/// counts in one pass.
pub(crate) fn sample(
    len: usize,
    groups: impl Fn(Range<usize>) -> Result<Vec<usize>>,
    fraction: f64,
    cache: &Cache,
) -> Result<[Indices; 2]> {
    check(fraction)?;
    let mut quotas = BTreeMap::<usize, Quota>::new();
    for block in blocks(len) {
        groups(block)?.into_iter().for_each(|group| quotas.entry(group).or_default().unseen += 1);
    }
    // Rounding the running total makes many small groups still add up to the fraction. Every group
    // keeps an example to train on.
    let (mut seen, mut granted) = (0, 0);
    for quota in quotas.values_mut().filter(|quota| quota.unseen > 1) {
        seen += quota.unseen;
        quota.wanted = (share(seen, fraction) - granted).min(quota.unseen - 1);
        granted += quota.wanted;
    }
    let [mut kept, mut held_out] = [IndexWriter::new(cache), IndexWriter::new(cache)];
    for block in blocks(len) {
        for (index, group) in block.clone().zip(groups(block)?) {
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

/// The share that a split holds out. A plain fraction, such as `0.2`, converts to one.
///
/// ```
/// # use tealight_data::{Dataset, Field, HoldOut};
/// let dataset = Dataset::from_arrays([Field::id_rows(Vec::from_iter(0..1000))], [])?;
/// let (_, validation) = dataset.split(HoldOut::new(0.2).at_most(50));
/// assert_eq!(validation.len(), Some(50));
/// # Ok::<(), tealight_data::DataError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct HoldOut {
    fraction: f64,
    most_examples: Option<usize>,
}

impl HoldOut {
    /// A fraction from 0 to below 1.
    pub fn new(fraction: f64) -> Self {
        Self { fraction, most_examples: None }
    }

    /// Limits the number of held-out examples, which lowers the fraction for large data. The limit
    /// is approximate where lines, paragraphs or pictures are held out. Default: no limit.
    pub fn at_most(self, examples: impl Into<Option<usize>>) -> Self {
        Self { most_examples: examples.into(), ..self }
    }

    /// The fraction that is held out of a data set with this many examples.
    pub fn fraction_of(self, examples: usize) -> f64 {
        match self.most_examples {
            Some(most) if self.fraction < 1.0 && self.fraction * examples as f64 > most as f64 => {
                most as f64 / examples as f64
            }
            _ => self.fraction,
        }
    }
}

impl From<f64> for HoldOut {
    fn from(fraction: f64) -> Self {
        Self::new(fraction)
    }
}
