//! Readers, tokenizers and streaming data sets of tealight.

mod batch;
mod batching;
mod dataset;
mod error;
mod example;
mod field;
mod fingerprint;
mod foreign;
mod input;
mod lines;
mod memory;
mod pairs;
mod saved;
mod squad;
mod storage;
mod subwords;
mod table;
mod tensors;
mod text;
mod unknown;

pub use batch::{Batch, IdLimits};
pub use batching::{Batches, Batching};
pub use dataset::{Dataset, HoldOut, Indexable};
pub use error::{DataError, Result};
pub use example::{Example, Slot};
pub use field::Field;
use field::Values;
pub use input::Files;
pub use lines::{LineResult, Lines, LinesBuilder};
pub use memory::counted_process_bytes;
pub use pairs::{
    CharacterVocabulary, MaxLength, PairColumns, PairVocabularies, SentencePairs,
    SentencePairsBuilder,
};
pub use squad::{PretrainedTokenizer, Question, SlidingWindows, Squad, SquadBuilder, Window};
pub use subwords::{SubwordPairs, SubwordPairsBuilder, SubwordTokenizer};
pub use table::{PredictionWriter, Schema, Table, TableBuilder};
pub use text::{TextCorpus, TextCorpusBuilder, Vocabulary, WordTokenizer};
