//! Which elements of a norm's input share their statistics, and where those come from.

use std::ops::Range;

use tealight_kernels::NormShape;

use crate::autograd::mixing::{Mixing, Origin, Provenance};
use crate::context::scope::{Observing, Scope};
use crate::memory::array::chunk_ranges;
use crate::{Error, LayerName, Parameter, Result, Rows};

/// A batch norm's averages over the batches so far.
#[allow(missing_docs, reason = "they have PyTorch's meanings")]
pub struct RunningStatistics {
    pub mean: Parameter,
    pub variance: Parameter,
    pub batches: Parameter,
    pub momentum: f32,
}

/// What a norm takes its means and variances from.
#[derive(Clone, Copy)]
pub enum Statistics<'a> {
    /// Each of so many groups of channels, in each example.
    ChannelGroups(usize),
    /// Each channel of the whole batch. Running statistics move towards these.
    Batch(Option<&'a RunningStatistics>),
    /// The same in each group of so many examples, counted from the whole batch's first.
    ExampleGroups(usize, &'a RunningStatistics),
    /// The running statistics, which stay as they are.
    Running(&'a RunningStatistics),
}

/// Rows of the input whose sets are all of one size, so that one kernel call takes them.
#[derive(Clone)]
pub(super) struct Part {
    pub shape: NormShape,
    pub rows: Range<usize>,
    /// Its rows in the matrix of all sets.
    pub sets: Range<usize>,
}

impl Part {
    /// Pieces of at most `most` rows: of whole sets, or inside one set.
    pub fn chunks(&self, most: usize) -> impl Iterator<Item = Self> + '_ {
        let size = self.shape.set_examples;
        let whole_sets = chunk_ranges(self.rows.len(), (most / size).max(1) * size);
        whole_sets.flat_map(move |outer| {
            let sets = self.sets.start + outer.start / size..self.sets.start + outer.end / size;
            let first = self.rows.start + outer.start;
            chunk_ranges(outer.len(), most).map(move |inner| {
                let (examples, set_examples) = (inner.len(), size.min(inner.len()));
                let shape = NormShape { examples, set_examples, ..self.shape };
                Self { shape, rows: first + inner.start..first + inner.end, sets: sets.clone() }
            })
        })
    }
}

/// All the sets of one call.
pub(super) struct Sets<'a> {
    pub parts: Vec<Part>,
    pub statistics: Statistics<'a>,
    pub epsilon: f32,
    /// The running statistics that this call counts towards.
    pub observers: Option<&'a RunningStatistics>,
}

impl<'a> Statistics<'a> {
    pub(super) fn name(self) -> &'static str {
        if matches!(self, Self::ChannelGroups(_)) { "group_norm" } else { "batch_norm" }
    }

    /// The sets of an input `[rows, channels, plane]`.
    pub(super) fn sets(self, sizes: [usize; 3], rows: &Rows, epsilon: f32) -> Result<Sets<'a>> {
        let observing = Scope::read(|scope| scope.observing);
        let is_probed = observing == Observing::Probed;
        let (statistics, epsilon) = match self {
            Self::ExampleGroups(_, running) if is_probed => stand_in(running, sizes[2], rows),
            other => (other, epsilon),
        };
        let parts = statistics.parts(sizes, rows);
        if !(is_probed && matches!(self, Self::ExampleGroups(..))) {
            self.expect_several_values(&parts)?;
        }
        if observing == Observing::Counted {
            self.expect_start_of_set(rows.first_example())?;
        }
        let observers = match self {
            Self::Batch(running) => running,
            Self::ExampleGroups(_, running) => Some(running),
            Self::ChannelGroups(_) | Self::Running(_) => None,
        };
        let observers = observers.filter(|_| observing == Observing::Counted);
        Ok(Sets { parts, statistics, epsilon, observers })
    }

    fn parts(self, [examples, channels, plane]: [usize; 3], rows: &Rows) -> Vec<Part> {
        let shape = NormShape { examples, channels, plane, set_examples: 1, set_channels: 1 };
        let heights = match self {
            Self::ChannelGroups(groups) => {
                let shape = NormShape { set_channels: channels / groups, ..shape };
                return vec![Part { shape, rows: 0..examples, sets: 0..examples }];
            }
            Self::Batch(_) | Self::Running(_) => vec![examples],
            Self::ExampleGroups(size, _) => chunk_ranges(rows.example_count(), size)
                .map(|group| rows.offset(group.end) - rows.offset(group.start))
                .collect(),
        };
        let (mut row, mut set) = (0, 0);
        let alike = heights.chunk_by(PartialEq::eq).filter(|alike| alike[0] > 0);
        Vec::from_iter(alike.map(|alike| {
            let shape =
                NormShape { examples: alike.len() * alike[0], set_examples: alike[0], ..shape };
            (row, set) = (row + shape.examples, set + alike.len());
            Part { shape, rows: row - shape.examples..row, sets: set - alike.len()..set }
        }))
    }

    fn expect_several_values(self, parts: &[Part]) -> Result<()> {
        let (place, way_out) = match self {
            _ if parts.iter().all(|part| part.shape.set_len() > 1) => return Ok(()),
            Self::ChannelGroups(_) | Self::Running(_) => return Ok(()),
            Self::Batch(_) => ("a batch", "a batch size"),
            Self::ExampleGroups(..) => ("a group", "sizes of batch and group"),
        };
        let problem = format!(
            "was given {place} with one value for each channel, which has no variance to train \
             with. Choose {way_out} by which no example is left alone at the end of an epoch, or \
             freeze the statistics"
        );
        Err(Error::shape(self.name(), problem))
    }

    /// A trainer checks its own splits. This finds those of a hand-written loop too.
    fn expect_start_of_set(self, first_example: usize) -> Result<()> {
        let split = || format!("a pass that starts at example {first_example} of its batch");
        match self {
            Self::ExampleGroups(size, _) if !first_example.is_multiple_of(size) => {
                Err(Mixing::of_groups(LayerName::current(), size)
                    .refusal(split(), "Start each pass at a multiple of that number"))
            }
            Self::Batch(_) if first_example > 0 && !Scope::read(|own| own.is_run_by_trainer) => {
                Err(Origin::here(self.name())
                    .taking_statistics()
                    .refusal(split(), "Run the batch in one pass"))
            }
            _ => Ok(()),
        }
    }

    /// What `x̂` depends on, given the input as `[rows, channels, plane]`.
    pub(super) fn provenance(
        self,
        input: Provenance,
        sizes: [usize; 3],
        rows: &Rows,
    ) -> Provenance {
        let [examples, channels, plane] = sizes;
        let input = input.reshaped(&sizes).mapped();
        match self {
            Self::Running(_) => input,
            Self::ChannelGroups(groups) => {
                let sets = [examples, groups, channels / groups * plane];
                input.reshaped(&sets).reduced_last().broadcast(&sets).reshaped(&sizes)
            }
            Self::Batch(_) => {
                input.note_batch_statistics();
                input.reduced(2).reduced(0).broadcast(&sizes)
            }
            Self::ExampleGroups(..) if !input.source.is_of_examples() => input,
            // No split divides a group, so each row may stand for its own example. That takes rows
            // which are the examples that they claim to be.
            Self::ExampleGroups(..) => {
                let merged =
                    input.merged(Provenance::of_rows(rows, &sizes, Origin::here(self.name())));
                merged.note_statistic_if_mixed();
                merged
            }
        }
    }
}

/// The checks of a split run examples one by one, which would break up the groups. There each
/// example takes its own statistics, so that padding to its neighbours' length still shows. The
/// epsilon keeps a few values from magnifying the rounding, and single values have no statistics.
fn stand_in<'a>(
    running: &'a RunningStatistics,
    plane: usize,
    rows: &Rows,
) -> (Statistics<'a>, f32) {
    match plane == 1 && !rows.is_sequences() {
        true => (Statistics::Running(running), 1.0),
        false => (Statistics::ExampleGroups(1, running), 1.0),
    }
}
