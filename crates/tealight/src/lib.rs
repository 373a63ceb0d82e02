//! Trains neural networks with one small or shared GPU, or none. State a memory budget, and the
//! trainer runs the same mathematics inside it, and resumes exactly if it is killed.
//!
//! ```
//! use tealight::prelude::*;
//!
//! let corpus = TextCorpus::from_text("the wick is short\nthe flame is tall")?;
//! let words = corpus.vocabulary().len();
//! let model = Sequential::new()
//!     .add(Embedding::new(words, 8))
//!     .add(Lstm::new(8, 16))
//!     .add(SoftmaxHead::new(16, words));
//!
//! let history = Trainer::new(&model, Adam::new(0.05)).memory("1GiB").fit(&corpus.next_word(), 20)?;
//! assert!(history.losses()[19] < history.losses()[0]);
//! # Ok::<(), Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | Fine-tune a pretrained model on a file | [`jobs`] |
//! | Read files, or bring data of your own | [`data`], [`Dataset`](data::Dataset) |
//! | Build a model | [`layers`], [`Module`](trait@Module), [`Tensor`], [`models`] |
//! | Train it | [`Trainer`](train::Trainer), or [`Optimizer`](train::Optimizer) and [`Pass`] by hand |
//! | Predict, from any number of threads | [`Predictor`](train::Predictor) |
//! | Place layers, and see their memory | [`Device`], [`Block`] |
//! | Handle errors and messages in a larger program | [`ErrorKind`], [`send_notices_to`] |
//!
//! The manual is in the `docs` folder of the source, and starts at `README.md`.

// `derive(Module)` names this crate.
#[cfg(feature = "cli")]
extern crate self as tealight;

#[cfg(feature = "cli")]
pub mod cli;
pub mod jobs;

pub use candle_core;
pub use candle_nn;
pub use tealight_core::{
    Activation, AttentionOptions, AttentionPath, Card, Classified, Context, CrossEntropyOptions,
    DType, Device, Error, ErrorKind, GradientCheck, Holder, IGNORED_LABEL, Initializer, LayerName,
    MemoryKind, MemoryLimit, MemoryUsage, Operand, OutOfMemory, Parameter, Pass, Phase, Precision,
    Result, Rows, Tensor, instruction_set, set_spill_folder, set_threads, threads,
};
pub use tealight_core::{CandleOp, CustomOp, HostFloats, HostOp};
pub use tealight_core::{ConvOptions, PoolOptions, Size2d};
pub use tealight_core::{KvCache, RotaryOptions};
pub use tealight_nn::SavedAdapters;
pub use tealight_nn::{
    Adapters, Block, FileError, Layer, Lora, Model, Module, Part, Parts, Summary, SummaryRow, loss,
};
pub use tealight_sys::{Bytes, NoticeLevel, Notices, send_notices_to};
pub use tealight_train::{MemorySample, OpCost, Profile, Profiler};

#[cfg(doctest)]
mod manual;

/// The built-in layers.
pub mod layers {
    pub use tealight_nn::layers::*;
}

/// Readers, tokenizers and data sets that stream from disk.
///
/// A reader scans its files once, checks every row, and keeps the result on disk. It gives a
/// [`Dataset`](data::Dataset), which a [`Batching`](data::Batching) turns into the batches of an
/// epoch. Memory does not grow with the data, and any batch can be made without those before it.
///
/// ```
/// use tealight::prelude::*;
///
/// let corpus = TextCorpus::from_text("one two three\nfour five\nsix seven eight")?;
/// let (train, validation) = corpus.next_word().split(0.3);
/// assert_eq!(validation.len(), Some(1));
///
/// for batch in train.batches(&Batching::examples(64).seed(7), 0, 0)? {
///     assert_eq!(batch?.tokens(), 2 + 1);
/// }
/// # Ok::<(), Error>(())
/// ```
pub mod data {
    pub use tealight_data::{
        Batch, Batches, Batching, CharacterVocabulary, ChatDate, ChatFormat, ChatTemplate, Chats,
        ChatsBuilder, DataError, Dataset, DecodeStream, Example, Field, Files, HoldOut, ImagePaths,
        ImageProcessor, Images, ImagesBuilder, Indexable, LineResult, Lines, LinesBuilder,
        MaxLength, Message, PairColumns, PairVocabularies, PredictionWriter, PretrainedTokenizer,
        Prompts, PromptsBuilder, Question, Reference, Result, Schema, SentencePairs,
        SentencePairsBuilder, SlidingWindows, Slot, Squad, SquadBuilder, SubwordPairs,
        SubwordPairsBuilder, SubwordTokenizer, Table, TableBuilder, TextCorpus, TextCorpusBuilder,
        Tokens, Vocabulary, Window, WordTokenizer,
    };
    pub use tealight_data::{
        Entity, TagSet, TaggedText, TaggedTexts, TaggedTextsBuilder, WordWindow, WordWindows,
        word_ranges,
    };
    pub use tealight_data::{LabelType, LabelledTexts, LabelledTextsBuilder, TextSchema};
    pub use tealight_data::{PromptedTokenizer, TextPairs, TextPairsBuilder};
    pub use tealight_data::{TextRow, TextRows, csv_cell};
}

/// The built-in models, with their decoding.
pub mod models {
    pub use tealight_models::*;
}

/// The trainer, with its tasks, optimizers, callbacks and checkpoints.
pub mod train {
    pub use tealight_train::{
        Adam, AdamW, Algorithm, BinaryClassification, Callback, Checkpoints, Classification,
        CsvLog, EarlyStopping, Epoch, History, KeepBest, MODEL_FILE, Metrics, Monitor, Optimizer,
        ParameterGroup, Plan, ReduceOnPlateau, Regression, RmsProp, Run, Schedule, Score, Sgd,
        SpanExtraction, Step, Task, TrainError, Trainer, Update, UpdateRule, Workers,
    };
    pub use tealight_train::{Average, Predictor};
}

/// What most programs need: `use tealight::prelude::*`.
pub mod prelude {
    #[doc(no_inline)]
    pub use crate::{
        Activation, Block, DType, Device, Error, Initializer, KvCache, Layer, Lora, Model, Module,
        Parameter, Pass, Precision, Result, RotaryOptions, Rows, Tensor,
        data::{
            Batch, Batching, Dataset, Example, Field, Files, Lines, SentencePairs, Table,
            TextCorpus, WordTokenizer,
        },
        layers::*,
        loss,
        train::{
            Adam, AdamW, Algorithm, BinaryClassification, Callback, Checkpoints, Classification,
            CsvLog, EarlyStopping, History, KeepBest, Metrics, Monitor, Optimizer, ParameterGroup,
            ReduceOnPlateau, Regression, RmsProp, Run, Schedule, Score, Sgd, SpanExtraction, Task,
            Trainer, Update, UpdateRule,
        },
    };
    #[doc(no_inline)]
    pub use crate::{
        CandleOp, ConvOptions, CustomOp, HostOp, PoolOptions,
        train::{Average, Predictor},
    };
}
