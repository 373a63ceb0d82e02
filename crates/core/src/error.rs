use std::fmt;

use crate::{DType, Device, OutOfMemory, Owner, Precision};

/// The result of anything in tealight that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, where, and the way out. `Debug` prints the same readable message.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its variant's fields")]
pub enum Error {
    /// A device, or the limit set on it, has no room.
    #[error(transparent)]
    OutOfMemory(Box<OutOfMemory>),

    #[error("{layer}: {operation} {problem}")]
    #[non_exhaustive]
    Shape { layer: Owner, operation: &'static str, problem: String },

    #[error("{layer}: {operation} takes {expected}, but was given a tensor of {found}")]
    #[non_exhaustive]
    Type { layer: Owner, operation: &'static str, found: DType, expected: &'static str },

    #[error(
        "{producer} gives {gives} features, but {consumer} takes {takes}. Make the two sizes equal"
    )]
    #[non_exhaustive]
    LayersDoNotMeet { producer: Owner, gives: usize, consumer: Owner, takes: usize },

    #[error(
        "{layer}: found the {what} {id}, but the layer was built for {limit}, counted from 0. \
         Give it a size of at least {}, or limit the vocabulary",
        u64::from(*id) + 1
    )]
    #[non_exhaustive]
    IdOutOfRange { layer: Owner, what: &'static str, id: u32, limit: usize },

    #[error(
        "{layer}: {operation} needs to know which example each row belongs to, and this tensor \
         does not say. An op that changes the first dimension forgets it: put it back with \
         `.with_rows_of(&input)`, or state it with `.with_rows(Rows::examples(count))`"
    )]
    #[non_exhaustive]
    MissingRows { layer: Owner, operation: &'static str },

    #[error(
        "{layer}: dropout needs to know whether this is training. Call the model inside \
         `Pass::training(seed, batch_number).run(..)` or `Pass::inference().run(..)`"
    )]
    #[non_exhaustive]
    NoPass { layer: Owner },

    #[error(
        "this tensor has no gradient to pass back: it depends on no trainable parameter or tracked \
         tensor, or it was computed in `Pass::inference()`"
    )]
    NothingToDifferentiate,

    #[error(
        "{layer}: backward has already run through this result, and freed what it saved. \
         Add the losses and call `backward` once, or run the forward pass again"
    )]
    #[non_exhaustive]
    TapeUsed { layer: Owner },

    #[error(
        "`{parameter}` changed between the forward pass and its backward pass. \
         Call `backward` before the optimizer's `step`"
    )]
    #[non_exhaustive]
    WeightsChanged { parameter: String },

    #[error(
        "{layer}: candle gave no gradient, or only a part of it, for {names}. candle-nn's \
         `softmax_last_dim`, `layer_norm` and `rms_norm`, and the layers over them, have no \
         backward: use `softmax`, `layer_norm_slow` or `rms_norm_slow`. Freeze a parameter that \
         is unused on purpose, and call `.trust_gradients()` if you `detach` on purpose"
    )]
    #[non_exhaustive]
    DroppedGradient { layer: Owner, names: String },

    #[error(
        "{layer}: the candle computation gives another result each time, so micro-batches, \
         recomputation and resuming would change the training. Use tealight's `Dropout` in place \
         of candle's random numbers"
    )]
    #[non_exhaustive]
    NotRepeatable { layer: Owner },

    #[error(
        "the gradient of {name} is {computed} at element {index}, but finite differences give \
         {estimated}"
    )]
    #[non_exhaustive]
    WrongGradient { name: String, index: usize, computed: f32, estimated: f32 },

    #[error("{layer}: {operation} produced NaN or infinity")]
    #[non_exhaustive]
    NotFinite { layer: Owner, operation: &'static str },

    #[error("cannot use {name}: {reason}")]
    #[non_exhaustive]
    NoDevice { name: String, reason: String },

    #[error(
        "{device} ({name}) has compute capability {}.{}, and {precision} needs {needed}.0. \
         Use {instead}",
        capability.0, capability.1
    )]
    #[non_exhaustive]
    UnsupportedPrecision {
        device: Device,
        name: String,
        capability: (u32, u32),
        precision: Precision,
        needed: u32,
        instead: &'static str,
    },

    #[error("another worker has left in the middle of a step")]
    WorkerLeft,

    #[error("{setting} is {value}, but must be {expected}")]
    #[non_exhaustive]
    InvalidSetting { setting: &'static str, value: String, expected: String },

    #[error("{layer}: candle failed: {source}")]
    #[non_exhaustive]
    Candle { layer: Owner, source: Box<candle_core::Error> },

    /// A fault in data, files, training, a driver or your own code. See [`Error::downcast_ref`].
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// Wraps any error, or a message.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Other(error.into())
    }

    /// Refuses a setting: "`setting` is `value`, but must be `expected`".
    pub fn setting(
        setting: &'static str,
        value: impl fmt::Display,
        expected: impl Into<String>,
    ) -> Self {
        Self::InvalidSetting { setting, value: value.to_string(), expected: expected.into() }
    }

    /// Refuses a shape in the name of the running layer: "layer: `operation` `problem`".
    pub fn shape(operation: &'static str, problem: impl Into<String>) -> Self {
        Self::Shape { layer: Owner::current(), operation, problem: problem.into() }
    }

    /// Refuses a tensor without [`Rows`](crate::Rows) in the name of the running layer.
    pub fn missing_rows(operation: &'static str) -> Self {
        Self::MissingRows { layer: Owner::current(), operation }
    }

    /// Refuses two layers whose widths differ.
    pub fn layers_do_not_meet(producer: (Owner, usize), consumer: (Owner, usize)) -> Self {
        let ((producer, gives), (consumer, takes)) = (producer, consumer);
        Self::LayersDoNotMeet { producer, gives, consumer, takes }
    }

    /// The error inside [`Error::Other`], if it is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        match self {
            Self::Other(error) => error.downcast_ref(),
            _ => None,
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl From<candle_core::Error> for Error {
    fn from(source: candle_core::Error) -> Self {
        Self::Candle { layer: Owner::current(), source: Box::new(source) }
    }
}

impl From<tealight_kernels::Error> for Error {
    fn from(error: tealight_kernels::Error) -> Self {
        Self::other(error)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::other(error)
    }
}
