//! Readers, tokenizers and streaming data sets of tealight.
//!
//! Each module imports only those before it: `io` (files and the cache), `dataset`, `batching`,
//! `tokenizers`, and `formats` (the readers).

mod batching;
mod dataset;
mod error;
mod fingerprint;
mod formats;
mod io;
mod parallel;
mod random;
mod tokenizers;

pub use crate::batching::{Batches, Batching};
#[doc(hidden)]
pub use crate::dataset::Thumbnail;
pub use crate::dataset::{Batch, Dataset, Example, Field, HoldOut, IdLimits, Indexable, Slot};
pub use crate::error::{DataError, Result};
pub use crate::formats::chats::{Chats, ChatsBuilder, Prompts, PromptsBuilder, Reference};
pub use crate::formats::images::{ImagePaths, ImageProcessor, Images, ImagesBuilder};
pub use crate::formats::labelled::{LabelType, LabelledTexts, LabelledTextsBuilder, TextSchema};
pub use crate::formats::lines::{LineResult, Lines, LinesBuilder};
pub use crate::formats::pairs::{
    MaxLength, PairColumns, SentencePairs, SentencePairsBuilder, SubwordPairs, SubwordPairsBuilder,
};
pub use crate::formats::pairs::{TextPairs, TextPairsBuilder};
pub use crate::formats::rows::{TextRow, TextRows};
pub use crate::formats::squad::{Question, SlidingWindows, Squad, SquadBuilder, Window};
pub use crate::formats::table::{PredictionWriter, Schema, Table, TableBuilder};
pub use crate::formats::tags::{
    Entity, TagSet, TaggedText, TaggedTexts, TaggedTextsBuilder, WordWindow, WordWindows,
    word_ranges,
};
pub use crate::formats::text::{TextCorpus, TextCorpusBuilder};
pub use crate::io::{Files, counted_process_bytes, csv_cell};
pub use crate::tokenizers::PromptedTokenizer;
pub use crate::tokenizers::{
    CharacterVocabulary, ChatDate, ChatFormat, ChatTemplate, DecodeStream, Message,
    PairVocabularies, PretrainedTokenizer, SubwordTokenizer, Tokens, Vocabulary, WordTokenizer,
};
