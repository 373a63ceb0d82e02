//! Examples and batches, and the data set that holds, transforms and splits them.

mod batch;
mod buckets;
mod content_split;
mod example;
mod field;
mod pixels;
mod source;
mod split;
mod tensors;
mod transform;
mod views;
mod words;

use std::fmt;
use std::sync::{Arc, OnceLock};

pub(crate) use batch::share_of;
pub use batch::{Batch, IdLimits};
pub(crate) use buckets::Buckets;
pub use example::{Example, Slot};
pub use field::Field;
pub(crate) use field::Values;
pub(crate) use source::{ExampleStream, Indexed, Source, blocks};
pub use source::{Indexable, Thumbnail};
pub use split::HoldOut;
pub(crate) use split::{SplitRule, partition_point, sample};
pub(crate) use views::{Selection, Subset};

use crate::Result;
use crate::error::catch_panic;
use crate::fingerprint::Fingerprint;
use crate::io::Cache;

/// Examples to train on, from a file, from memory or from your own code. Cloning is cheap.
///
/// Its methods chain without `?`. If one fails, such as a [`split`](Self::split) of 1.5, the data
/// set keeps the error, and [`check`](Self::check) and [`batches`](Self::batches) return it.
///
/// ```
/// # use tealight_data::{Batching, Dataset, Field};
/// let features = Field::float_rows([0., 0., 0., 1., 1., 0., 1., 1.], &[2])?;
/// let dataset = Dataset::from_arrays([features], [Field::id_rows([0, 1, 1, 0])])?;
/// let (train, validation) = dataset.split(0.25);
///
/// assert_eq!((train.len(), validation.len()), (Some(3), Some(1)));
/// assert_eq!(train.batch_count(&Batching::examples(2))?, Some(2));
/// # Ok::<(), tealight_data::DataError>(())
/// ```
#[derive(Clone)]
pub struct Dataset {
    pub(crate) source: Result<Source>,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) id_limits: IdLimits,
    pub(crate) unknown_target: Option<u32>,
    pub(crate) split_rule: SplitRule,
    /// Whether batches for training take [`Indexed::augmented`] examples.
    pub(crate) is_augmented: bool,
    pub(crate) cache: Cache,
    /// The examples sorted by length, made on first need and shared by every epoch.
    pub(crate) buckets: Arc<OnceLock<Arc<Buckets>>>,
}

impl Dataset {
    /// Arrays in memory. Each field holds every example: see [`Field::float_rows`] and
    /// [`Field::id_rows`].
    pub fn from_arrays(
        inputs: impl Into<Vec<Field>>,
        targets: impl Into<Vec<Field>>,
    ) -> Result<Self> {
        Batch::from_fields(inputs, targets).map(Self::from)
    }

    /// One or more examples in memory, all with the same kinds of field.
    pub fn from_examples(examples: impl IntoIterator<Item = Example>) -> Result<Self> {
        Batch::from_examples(examples).map(Self::from)
    }

    /// Your own type, read one example at a time. The fingerprint covers its length and a sample
    /// of its examples; [`version`](Self::version) can cover the rest.
    pub fn from_indexable(source: impl Indexable) -> Self {
        Self::indexed(source, Fingerprint::default().text("indexable")).hash_samples()
    }

    /// Your own iterator, which `open` makes anew for each epoch, given its number from 0.
    ///
    /// Examples come in the iterator's order, neither shuffled nor bucketed. An endless one needs
    /// [`Batching::steps_per_epoch`](crate::Batching::steps_per_epoch) or [`take`](Self::take).
    /// The fingerprint cannot see its content: see [`version`](Self::version).
    pub fn from_iterator<I>(open: impl Fn(usize) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = Example, IntoIter: Send + 'static>,
    {
        Self::from_fallible_iterator(move |epoch| open(epoch).into_iter().map(Ok))
    }

    /// As [`from_iterator`](Self::from_iterator), for an iterator that can fail.
    pub fn from_fallible_iterator<I>(open: impl Fn(usize) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = Result<Example>, IntoIter: Send + 'static>,
    {
        let source = Source::stream(move |epoch| open(epoch).into_iter());
        Self::new(source, Fingerprint::default().text("iterator"))
    }

    /// The number of examples; `None` for an iterator, or after an error.
    pub fn len(&self) -> Option<usize> {
        match &self.source {
            Ok(Source::Indexed(source)) => Some(source.len()),
            _ => None,
        }
    }

    /// Whether it is known to have no examples.
    pub fn is_empty(&self) -> bool {
        self.len() == Some(0)
    }

    /// A hash of the content and of the steps applied to it, to compare on resuming. It does not
    /// depend on a file's name or time.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint.value()
    }

    /// The largest id in each field, if it is known from a scan or an array. A part of a data set
    /// has the limits of the whole; after [`map`](Self::map) none are known.
    #[doc(hidden)]
    pub fn id_limits(&self) -> &IdLimits {
        &self.id_limits
    }

    /// A small copy of an example's picture for a report, if the examples are pictures.
    #[doc(hidden)]
    pub fn thumbnail(&self, index: usize) -> Result<Option<Thumbnail>> {
        match self.source()? {
            Source::Indexed(source) if index < source.len() => source.thumbnail(index),
            _ => Ok(None),
        }
    }

    /// The error of an earlier step in the chain, if there was one.
    pub fn check(&self) -> Result<()> {
        self.source().map(|_| ())
    }

    pub(crate) fn indexed(source: impl Indexed + 'static, fingerprint: Fingerprint) -> Self {
        Self::new(Source::indexed(source), fingerprint)
    }

    pub(crate) fn source(&self) -> Result<&Source> {
        self.source.as_ref().map_err(Clone::clone)
    }

    fn new(source: Source, fingerprint: Fingerprint) -> Self {
        Self {
            source: Ok(source),
            fingerprint,
            id_limits: IdLimits::default(),
            unknown_target: None,
            split_rule: SplitRule::Sample,
            is_augmented: false,
            cache: Cache::default(),
            buckets: Arc::default(),
        }
    }

    /// Code cannot be hashed, so this adds a sample of the code's examples to the fingerprint.
    fn hash_samples(mut self) -> Self {
        const SAMPLES: usize = 16;
        if let Ok(Source::Indexed(source)) = &self.source {
            let len = source.len();
            self.fingerprint = self.fingerprint.number(len as u64);
            for index in (0..len).step_by(len.div_ceil(SAMPLES).max(1)) {
                // An error is reported when its batch is read, as a later step may drop it.
                let Ok(example) = catch_panic(|| source.get(index)) else { break };
                self.fingerprint = self.fingerprint.fields(example.inputs(), example.targets());
            }
        }
        self
    }
}

impl From<Batch> for Dataset {
    fn from(batch: Batch) -> Self {
        let mut id_limits = IdLimits::default();
        id_limits.include(batch.inputs(), batch.targets());
        let fingerprint = Fingerprint::default().fields(batch.inputs(), batch.targets());
        Self { id_limits, ..Self::indexed(batch, fingerprint) }
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Dataset")
            .field("len", &self.len())
            .field("fingerprint", &self.fingerprint())
            .field("error", &self.check().err())
            .finish_non_exhaustive()
    }
}
