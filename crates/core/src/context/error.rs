use std::fmt;

use crate::{DType, Device, LayerName, OutOfMemory, Precision};

/// The result of anything in tealight that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, where, and how to mend it. `Debug` prints the same readable message. Match on
/// [`Error::kind`] to handle errors by their cause.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A device, or the limit set on it, has no room.
    #[error(transparent)]
    OutOfMemory(Box<OutOfMemory>),

    /// An op cannot take a tensor of this shape.
    #[error("{layer}: {operation} {problem}")]
    #[non_exhaustive]
    Shape {
        /// The layer that was running.
        layer: LayerName,
        /// The op, such as `matmul`.
        operation: &'static str,
        /// What was found, and what was expected.
        problem: String,
    },

    /// An op was given ids for floats, or floats for ids.
    #[error("{layer}: {operation} takes {expected}, but was given a tensor of {found}")]
    #[non_exhaustive]
    Type {
        /// The layer that was running.
        layer: LayerName,
        /// The op, such as `matmul`.
        operation: &'static str,
        /// The type that the op was given.
        found: DType,
        /// The type that the op takes.
        expected: &'static str,
    },

    /// One layer's output is not as wide as the next one's input.
    #[error(
        "{producer} gives {gives} features, but {consumer} takes {takes}. Make the two sizes equal"
    )]
    #[non_exhaustive]
    LayersDoNotMeet {
        /// The earlier layer.
        producer: LayerName,
        /// The width of the earlier layer's output.
        gives: usize,
        /// The later layer.
        consumer: LayerName,
        /// The input width of the later layer.
        takes: usize,
    },

    /// An id or a label is beyond an embedding's or a head's size.
    #[error(
        "{layer}: found the {what} {id}, but the layer was built for {limit}, counted from 0. \
         Give it a size of at least {}, or limit the vocabulary",
        u64::from(*id) + 1
    )]
    #[non_exhaustive]
    IdOutOfRange {
        /// The layer that was running.
        layer: LayerName,
        /// `id` or `label`.
        what: &'static str,
        /// The largest id that was found.
        id: u32,
        /// The layer's size.
        limit: usize,
    },

    /// An op needs a tensor with [`Rows`](crate::Rows).
    #[error(
        "{layer}: {operation} needs to know which example each row belongs to, and this tensor \
         does not say. An op that changes the first dimension forgets it: put it back with \
         `.with_rows_of(&input)`, or state it with `.with_rows(Rows::examples(count))`, or \
         for sequences `.with_rows(Rows::sequences(lengths)?)`"
    )]
    #[non_exhaustive]
    MissingRows {
        /// The layer that was running.
        layer: LayerName,
        /// The op, such as `matmul`.
        operation: &'static str,
    },

    /// Random numbers were drawn, or a batch norm ran, outside a [`Pass`](crate::Pass).
    #[error(
        "{layer}: dropout, noise and batch norm need to know whether this is training. Call the \
         model inside `Pass::training(seed, batch_number).run(..)` or `Pass::inference().run(..)`"
    )]
    #[non_exhaustive]
    NoPass {
        /// The layer that was running.
        layer: LayerName,
    },

    /// A `forward` uses threads without a [`Context`](crate::Context), or depends on their timing.
    #[error("{layer}: {problem}")]
    #[non_exhaustive]
    Thread {
        /// The layer that was running.
        layer: LayerName,
        /// What happened, and how to mend it.
        problem: &'static str,
    },

    /// `backward` was called on a constant.
    #[error(
        "this tensor has no gradient to pass back: it depends on no trainable parameter or tracked \
         tensor, or it was computed in `Pass::inference()`"
    )]
    NothingToDifferentiate,

    /// `backward` was called twice on one result.
    #[error(
        "{layer}: backward has already run through this result, and freed what it saved. \
         Add the losses and call `backward` once, or run the forward pass again"
    )]
    #[non_exhaustive]
    TapeUsed {
        /// The layer that was running.
        layer: LayerName,
    },

    /// A parameter was updated before the backward pass that needs it.
    #[error(
        "`{parameter}` changed between the forward pass and its backward pass. \
         Call `backward` before the optimizer's `step`"
    )]
    #[non_exhaustive]
    WeightsChanged {
        /// The parameter's name.
        parameter: String,
    },

    /// `to_candle` was called on a tensor that needs a gradient.
    #[error(
        "{layer}: `to_candle` would cut this tensor's gradient off. Put the candle code into a \
         `CandleLayer`, which passes gradients back, or call `detach()` first if none should flow"
    )]
    #[non_exhaustive]
    NeedsGradient {
        /// The layer that was running.
        layer: LayerName,
    },

    /// An op in a `CandleLayer` has no backward pass, or a wrong one.
    #[error(
        "{layer}: candle gave no gradient, or a wrong one, for {names}. candle-nn's \
         `softmax_last_dim`, `layer_norm` and `rms_norm`, and the layers over them, have no \
         backward: use `softmax`, `layer_norm_slow` or `rms_norm_slow`. In place of candle's \
         `conv1d`, `avg_pool2d` and `max_pool2d` use the layers `Conv1d`, `AvgPool2d` and \
         `MaxPool2d`, or `tealight::layers::max_pool2d(x, 2)`. Freeze a parameter that is unused \
         on purpose, and call `.trust_gradients()` if you `detach` on purpose"
    )]
    #[non_exhaustive]
    DroppedGradient {
        /// The layer that was running.
        layer: LayerName,
        /// The operands that lost their gradient.
        names: String,
    },

    /// A `CandleLayer` draws random numbers of its own.
    #[error(
        "{layer}: the candle computation gives another result each time, so micro-batches, \
         recomputation and resuming would change the training. Use tealight's `Dropout` in place \
         of candle's random numbers"
    )]
    #[non_exhaustive]
    NotRepeatable {
        /// The layer that was running.
        layer: LayerName,
    },

    /// Micro-batches, groups or workers were asked for, and would change the result.
    #[error("{split} would change the result, because {cause}. {way_out}")]
    #[non_exhaustive]
    InexactSplit {
        /// What was asked for.
        split: String,
        /// The op and the layer that need the whole batch.
        cause: String,
        /// What to do instead.
        way_out: &'static str,
    },

    /// A loss depends on a gradient.
    #[error(
        "this loss depends on a gradient, and tealight has no second derivatives, so a gradient \
         penalty would do nothing. If the gradient is meant as a constant, `detach` it"
    )]
    NoSecondDerivatives,

    /// A loss that takes logits was given the output of a softmax or a sigmoid.
    #[error(
        "{loss} takes logits, but `{operation}` in {layer} has made probabilities of them. Leave \
         that out: the loss applies it, and so does `predict`"
    )]
    #[non_exhaustive]
    NotLogits {
        /// The loss.
        loss: &'static str,
        /// The layer that made the probabilities.
        layer: LayerName,
        /// `softmax` or `sigmoid`.
        operation: &'static str,
    },

    /// A [`GradientCheck`](crate::GradientCheck) has failed.
    #[error(
        "the gradient of {name} is {computed} at element {index}, but finite differences give \
         {estimated}"
    )]
    #[non_exhaustive]
    WrongGradient {
        /// The input or the parameter.
        name: String,
        /// The element, in row-major order.
        index: usize,
        /// The backward pass's value.
        computed: f32,
        /// The estimate from finite differences.
        estimated: f32,
    },

    /// An op gave NaN or infinity in a pass that [checks](crate::Pass::checking_for_nan) for them.
    #[error("{layer}: {operation} produced NaN or infinity")]
    #[non_exhaustive]
    NotFinite {
        /// The layer that was running.
        layer: LayerName,
        /// The op, such as `matmul`.
        operation: &'static str,
    },

    /// A device does not exist, or cannot be opened.
    #[error("cannot use {name}: {reason}")]
    #[non_exhaustive]
    NoDevice {
        /// The device, as it was named.
        name: String,
        /// Why it cannot be used, and what to do.
        reason: String,
    },

    /// A card is too old for a precision.
    #[error(
        "{device} ({name}) has compute capability {}.{}, and {precision} needs {needed}.0. \
         Use {instead}",
        capability.0, capability.1
    )]
    #[non_exhaustive]
    UnsupportedPrecision {
        /// The card.
        device: Device,
        /// The card's product name.
        name: String,
        /// The card's compute capability.
        capability: (u32, u32),
        /// What was asked for.
        precision: Precision,
        /// The major compute capability that the precision needs.
        needed: u32,
        /// A precision that the card supports.
        instead: &'static str,
    },

    /// A worker that shares the batch has gone.
    #[error("another worker has left in the middle of a step")]
    WorkerLeft,

    /// An option has a value that cannot work.
    #[error("{setting} is {value}, but must be {expected}")]
    #[non_exhaustive]
    InvalidSetting {
        /// The option.
        setting: &'static str,
        /// What was given.
        value: String,
        /// What is allowed.
        expected: String,
    },

    /// One of candle's ops has failed.
    #[error("{layer}: candle failed: {source}")]
    #[non_exhaustive]
    Candle {
        /// The layer that was running.
        layer: LayerName,
        /// candle's error.
        source: Box<candle_core::Error>,
    },

    /// Any other error that has a kind, such as a fault in data or in a checkpoint. See
    /// [`Error::downcast_ref`].
    #[error("{cause}")]
    #[non_exhaustive]
    Wrapped {
        /// What [`Error::kind`] returns.
        kind: ErrorKind,
        /// The error or the message.
        cause: Cause,
    },

    /// An error from your own code. See [`Error::other`].
    #[error(transparent)]
    Other(Cause),
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// The sorts of [`Error`] that a program may want to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A data file's content, an example or a label cannot be used.
    Data,
    /// A file cannot be read or written, or a saved model, checkpoint or run folder cannot be used.
    File,
    /// A pretrained model cannot be found or downloaded.
    Hub,
    /// An option cannot work, or differs from the checkpoint's.
    Setting,
    /// Shapes or types do not fit, or a model, loss or tape is used wrongly.
    Model,
    /// A GPU is missing or too old, or its driver has failed.
    Device,
    /// Memory ran out, or a budget is too small for any plan.
    OutOfMemory,
    /// A loss, a gradient or an output is NaN or infinite.
    NotFinite,
    /// Another worker has failed, or workers disagree or cannot connect.
    Workers,
    /// A stop flag or a signal has stopped the run.
    Stopped,
    /// A fault in tealight itself.
    Bug,
    /// An error from your own code, such as one made by [`Error::other`].
    User,
}

impl ErrorKind {
    /// Wraps any error, or a message, as an error of this kind.
    pub fn error(self, cause: impl Into<Cause>) -> Error {
        Error::Wrapped { kind: self, cause: cause.into() }
    }
}

impl Error {
    /// Wraps an error or a message of your own. Its kind is [`ErrorKind::User`].
    pub fn other(error: impl Into<Cause>) -> Self {
        Self::Other(error.into())
    }

    /// What sort of error this is, for a program to match on.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Wrapped { kind, .. } => *kind,
            Self::Other(_) => ErrorKind::User,
            Self::OutOfMemory(_) => ErrorKind::OutOfMemory,
            Self::IdOutOfRange { .. } => ErrorKind::Data,
            Self::InvalidSetting { .. } | Self::InexactSplit { .. } => ErrorKind::Setting,
            Self::NotFinite { .. } => ErrorKind::NotFinite,
            Self::NoDevice { .. } | Self::UnsupportedPrecision { .. } => ErrorKind::Device,
            Self::Candle { source, .. } if is_from_cuda(source) => ErrorKind::Device,
            Self::WorkerLeft => ErrorKind::Workers,
            // All others are about shapes, types, layers and the tape.
            _ => ErrorKind::Model,
        }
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
        Self::Shape { layer: LayerName::current(), operation, problem: problem.into() }
    }

    /// Refuses a tensor without [`Rows`](crate::Rows) in the name of the running layer.
    pub fn missing_rows(operation: &'static str) -> Self {
        Self::MissingRows { layer: LayerName::current(), operation }
    }

    pub(crate) fn thread(problem: &'static str) -> Self {
        Self::Thread { layer: LayerName::current(), problem }
    }

    /// The error inside [`Error::Wrapped`] or [`Error::Other`], if it is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        match self {
            Self::Wrapped { cause, .. } | Self::Other(cause) => cause.downcast_ref(),
            _ => None,
        }
    }
}

fn is_from_cuda(error: &candle_core::Error) -> bool {
    match error {
        candle_core::Error::WithBacktrace { inner, .. } => is_from_cuda(inner),
        other => matches!(other, candle_core::Error::Cuda(_)),
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl From<candle_core::Error> for Error {
    fn from(source: candle_core::Error) -> Self {
        Self::Candle { layer: LayerName::current(), source: Box::new(source) }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        ErrorKind::File.error(error)
    }
}

/// A message of your own, as in `Err("the file is empty".into())`.
impl From<&str> for Error {
    fn from(message: &str) -> Self {
        Self::other(message)
    }
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self::other(message)
    }
}

impl From<Cause> for Error {
    fn from(error: Cause) -> Self {
        Self::Other(error)
    }
}
