//! Examples packed together, field by field.

use std::ops::Range;

use super::Values;
use crate::{DataError, Example, Field, Result, Slot};

/// Examples packed together: each [`Field`] holds that field of all of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    pub(super) inputs: Vec<Field>,
    pub(super) targets: Vec<Field>,
    len: usize,
    pub(crate) first_example: usize,
    pub(crate) unknown_target: Option<u32>,
}

impl Batch {
    /// Packs one or more examples, which must agree in the number, type and shape of their fields.
    pub fn from_examples(examples: impl IntoIterator<Item = Example>) -> Result<Self> {
        Self::from_results(examples.into_iter().map(Ok))
    }

    /// Packs each example as it is read, so that only one unpacked example is in memory at a time.
    pub(crate) fn from_results(
        mut examples: impl Iterator<Item = Result<Example>>,
    ) -> Result<Self> {
        let first = examples.next().ok_or_else(|| DataError::shape("there are no examples"))?;
        let mut batch = Self::from_one(first?)?;
        for example in examples {
            batch.append(&Self::from_one(example?)?)?;
        }
        Ok(batch)
    }

    /// Makes a batch from fields that each hold all the examples, such as [`Field::float_rows`].
    pub fn from_fields(
        inputs: impl Into<Vec<Field>>,
        targets: impl Into<Vec<Field>>,
    ) -> Result<Self> {
        let (inputs, targets) = (inputs.into(), targets.into());
        let first = inputs.first().ok_or_else(|| DataError::shape("an example needs an input"))?;
        let batch =
            Self { len: first.examples(), inputs, targets, first_example: 0, unknown_target: None };
        if let Some((slot, field)) = batch.fields().find(|(_, field)| field.examples() != batch.len)
        {
            let (found, expected) = (field.examples(), batch.len);
            return Err(DataError::shape(format!(
                "{slot} holds {found} examples, but input 0 holds {expected}"
            )));
        }
        Ok(batch)
    }

    /// The number of examples.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there is no example, as in an empty slice.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What the model is given.
    pub fn inputs(&self) -> &[Field] {
        &self.inputs
    }

    /// What the model should answer. Empty for prediction.
    pub fn targets(&self) -> &[Field] {
        &self.targets
    }

    /// The id of the unknown token in the targets' vocabulary, if there is one. Predicting it never
    /// counts as correct.
    pub fn unknown_target(&self) -> Option<u32> {
        self.unknown_target
    }

    /// Each example's length, as [`Example::tokens`] counts it.
    pub fn lengths(&self) -> impl ExactSizeIterator<Item = usize> + '_ {
        (0..self.len).map(|index| self.length_of(index))
    }

    pub(crate) fn length_of(&self, index: usize) -> usize {
        self.fields().map(|(_, field)| field.rows_of(index..index + 1).len()).fold(1, usize::max)
    }

    /// The sum of the examples' [`lengths`](Self::lengths).
    pub fn tokens(&self) -> usize {
        self.lengths().sum()
    }

    /// The index of the first example in the whole batch: 0, unless this is a slice.
    pub fn first_example(&self) -> usize {
        self.first_example
    }

    /// A copy of some examples: a micro-batch. The range is cut off at the batch's end.
    pub fn slice(&self, examples: Range<usize>) -> Self {
        let end = examples.end.min(self.len);
        let start = examples.start.min(end);
        let slice = |fields: &[Field]| fields.iter().map(|field| field.slice(start..end)).collect();
        Self {
            inputs: slice(&self.inputs),
            targets: slice(&self.targets),
            len: end - start,
            first_example: self.first_example + start,
            unknown_target: self.unknown_target,
        }
    }

    /// One worker's part of the batch, as with [`Batching::share`](crate::Batching::share).
    #[doc(hidden)]
    pub fn share(&self, worker: usize, workers: usize) -> Self {
        self.share_of_groups(None, worker, workers)
    }

    /// The same, without dividing a group of so many examples.
    #[doc(hidden)]
    pub fn share_of_groups(&self, group: Option<usize>, worker: usize, workers: usize) -> Self {
        self.slice(share_of(self.len, group.unwrap_or(1).max(1), worker, workers))
    }

    /// A batch of these examples, repeated `times` times.
    #[doc(hidden)]
    pub fn repeated(&self, times: usize) -> Result<Self> {
        let mut batch = self.clone();
        (1..times).try_for_each(|_| batch.append(self)).map(|()| batch)
    }

    /// A copy in which each field starts with the largest id of its data set. A model that accepts
    /// this batch will not meet an id outside its vocabulary later.
    #[doc(hidden)]
    pub fn with_largest_ids(&self, limits: &IdLimits) -> Self {
        let mut batch = self.clone();
        let inputs = batch.inputs.iter_mut().zip(&limits.inputs);
        for (field, largest) in inputs.chain(batch.targets.iter_mut().zip(&limits.targets)) {
            if let (Values::Ids(ids), Some(largest)) = (&mut field.values, largest)
                && let Some(first) = ids.first_mut()
            {
                *first = *largest;
            }
        }
        batch
    }

    pub(crate) fn from_one(example: Example) -> Result<Self> {
        let (inputs, targets) = example.into_fields();
        let batch = Self::from_fields(inputs, targets)?;
        if batch.len != 1 {
            let len = batch.len;
            return Err(DataError::shape(format!(
                "one example's fields hold {len} examples. \
                 For a sequence, use `Field::id_sequence` or `Field::float_sequence`"
            )));
        }
        Ok(batch)
    }

    pub(crate) fn append(&mut self, other: &Self) -> Result<()> {
        let counts = |batch: &Self| (batch.inputs.len(), batch.targets.len());
        let (found, expected) = (counts(other), counts(self));
        if found != expected {
            return Err(DataError::shape(format!(
                "an example has {} inputs and {} targets, but those before have {} and {}",
                found.0, found.1, expected.0, expected.1
            )));
        }
        let ours = self.inputs.iter_mut().chain(&mut self.targets);
        for (field, (slot, addition)) in ours.zip(other.fields()) {
            let mismatch = |problem| DataError::shape(format!("{slot} of an example {problem}"));
            field.append(addition).map_err(mismatch)?;
        }
        self.len += other.len;
        Ok(())
    }

    fn fields(&self) -> impl Iterator<Item = (Slot, &Field)> {
        let inputs = (0..).map(Slot::Input).zip(&self.inputs);
        inputs.chain((0..).map(Slot::Target).zip(&self.targets))
    }
}

/// The largest id in each field of a data set, where that is known without reading it again.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct IdLimits {
    inputs: Vec<Option<u32>>,
    targets: Vec<Option<u32>>,
}

impl IdLimits {
    /// The largest id in a field; `None` if it holds floats or nothing is known.
    pub fn largest(&self, slot: Slot) -> Option<u32> {
        match slot {
            Slot::Input(index) => *self.inputs.get(index)?,
            Slot::Target(index) => *self.targets.get(index)?,
        }
    }

    pub(crate) fn new(
        inputs: impl Into<Vec<Option<u32>>>,
        targets: impl Into<Vec<Option<u32>>>,
    ) -> Self {
        Self { inputs: inputs.into(), targets: targets.into() }
    }

    pub(crate) fn without(&self, slot: Slot) -> Self {
        let mut limits = self.clone();
        let limit = match slot {
            Slot::Input(index) => limits.inputs.get_mut(index),
            Slot::Target(index) => limits.targets.get_mut(index),
        };
        limit.map(Option::take);
        limits
    }

    /// Raises the limits to cover these fields.
    pub(crate) fn include(&mut self, inputs: &[Field], targets: &[Field]) {
        for (limits, fields) in [(&mut self.inputs, inputs), (&mut self.targets, targets)] {
            limits.resize(fields.len(), None);
            for (limit, field) in limits.iter_mut().zip(fields) {
                *limit = field.as_ids().and_then(|ids| ids.iter().copied().max()).max(*limit);
            }
        }
    }
}

/// The range of a batch's `examples` that one worker gets, in whole groups of `group`. The first
/// workers get the remainder.
pub(crate) fn share_of(
    examples: usize,
    group: usize,
    worker: usize,
    workers: usize,
) -> Range<usize> {
    let groups = examples.div_ceil(group);
    let (each, rest) = (groups / workers.max(1), groups % workers.max(1));
    let first_group = |worker: usize| worker.saturating_mul(each).saturating_add(worker.min(rest));
    let start = |worker: usize| first_group(worker).saturating_mul(group).min(examples);
    start(worker)..start(worker.saturating_add(1))
}
