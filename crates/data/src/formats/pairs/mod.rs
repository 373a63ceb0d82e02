//! Sentence pairs for translation, from a tab-separated file or from two parallel files.
//!
//! `reader` finds the pairs. `characters` and `subwords` tokenize and store them. `texts` reads
//! pairs and triplets for an embedding model.

mod characters;
mod columns;
mod quoting;
mod reader;
mod rows;
mod subwords;
mod texts;

pub use characters::{MaxLength, SentencePairs, SentencePairsBuilder};
pub use columns::PairColumns;
pub use subwords::{SubwordPairs, SubwordPairsBuilder};
pub use texts::{TextPairs, TextPairsBuilder};

use crate::{Example, Field};

/// The methods that both builders have. A builder needs a field `options: PairOptions` and a method
/// `scan`.
macro_rules! pair_builder_methods {
    ($reader:ident) => {
        /// Reads only the first `count` pairs, before any is dropped for its length. Default: all.
        pub fn samples(mut self, count: impl Into<Option<usize>>) -> Self {
            self.options.samples = count.into();
            self
        }

        /// The columns of the source and the target. Default: the first two. A file with more
        /// columns is then refused if one of the two holds ids.
        pub fn columns(mut self, columns: impl Into<Option<PairColumns>>) -> Self {
            self.options.columns = columns.into();
            self
        }

        /// Whether cells are quoted as spreadsheets do it, or quotation marks are text. Default:
        /// detect it for each file.
        pub fn quoted(mut self, quoted: impl Into<Option<bool>>) -> Self {
            self.options.quoted = quoted.into();
            self
        }

        /// Scans lines of source, tab, target. Further columns and blank lines are ignored.
        pub fn open(&self, files: impl Into<Files>) -> Result<$reader> {
            self.scan(&[&files.into()])
        }

        /// Scans files in which line *n* of one translates line *n* of the other. A pair with a
        /// blank side is dropped. Lists of files are matched one to one.
        pub fn open_parallel(
            &self,
            sources: impl Into<Files>,
            targets: impl Into<Files>,
        ) -> Result<$reader> {
            self.scan(&[&sources.into(), &targets.into()])
        }
    };
}
use pair_builder_methods;

/// An example for teacher forcing: the decoder reads `start` and the target, and predicts the
/// target and `stop`.
fn teacher_forcing(source: Field, target: &[u32], start: u32, stop: u32) -> Example {
    let decoder_input = Field::id_sequence([&[start], target].concat());
    Example::from_fields([source, decoder_input], [Field::id_sequence([target, &[stop]].concat())])
}
