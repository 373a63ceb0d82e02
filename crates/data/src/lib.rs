//! Readers, tokenizers and streaming data sets of tealight.
//!
//! A reader scans its files once, checks every row, and keeps the result on disk. It gives a
//! [`Dataset`], which a [`Batching`] turns into the [`Batch`]es of an epoch. Memory does not grow
//! with the data, and any batch can be made without those before it.
//!
//! ```
//! use tealight_data::{Batching, TextCorpus};
//!
//! let corpus = TextCorpus::from_text("one two three\nfour five\nsix seven eight")?;
//! let (train, validation) = corpus.next_word().split(0.3);
//! assert_eq!(validation.len(), Some(1));
//!
//! for batch in train.batches(&Batching::rows(64).seed(7), 0, 0)? {
//!     assert_eq!(batch?.tokens(), 2 + 1);
//! }
//! # Ok::<(), tealight_data::DataError>(())
//! ```

mod batch;
mod batching;
mod dataset;
mod error;
mod example;
mod field;
mod fingerprint;
mod input;
mod lines;
mod pairs;
mod saved;
mod squad;
mod storage;
mod subwords;
mod table;
mod tensors;
mod text;

pub use batch::{Batch, IdLimits};
pub use batching::{Batches, Batching};
pub use dataset::{Dataset, Indexable};
pub use error::{DataError, Result};
pub use example::{Example, Slot};
pub use field::{Field, Values};
pub use input::Files;
pub use lines::{LineResult, Lines, LinesBuilder};
pub use pairs::{
    CharacterVocabulary, MaxLength, PairVocabularies, SentencePairs, SentencePairsBuilder,
};
pub use squad::{PretrainedTokenizer, Question, SlidingWindows, Squad, SquadBuilder, Window};
pub use subwords::{SubwordPairs, SubwordPairsBuilder, SubwordTokenizer};
pub use table::{PredictionWriter, Schema, Table, TableBuilder};
pub use text::{TextCorpus, TextCorpusBuilder, Vocabulary, WordTokenizer};
