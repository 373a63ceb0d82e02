//! Reads the text that the flags name.

use tealight::prelude::*;

use crate::Arguments;

pub struct Data {
    /// The training data, or the validation file if that is all there is.
    pub corpus: TextCorpus,
    /// The number of examples before any are held out.
    pub examples: Option<usize>,
    pub train: Dataset,
    /// The training data as whole lines: the same targets as the prefixes, but faster to read.
    pub train_lines: Dataset,
    pub validation: Dataset,
}

/// Scans the data, or else the built-in story, with a `saved` model's tokenizer if there is one.
pub fn read_data(arguments: &Arguments, saved: Option<&WordTokenizer>) -> Result<Data> {
    let flags = &arguments.flags;
    let mut reader = TextCorpus::builder().vocabulary_limit(flags.vocabulary_size());
    if let Some(saved) = saved {
        reader = reader.tokenizer(saved);
    }
    let files = flags.files().or(flags.validation_files().filter(|_| flags.only_evaluates()));
    let corpus = reader
        .open(files.unwrap_or_else(|| Files::from_text(include_str!("../data/story.txt"))))?;
    let examples = |corpus: &TextCorpus| {
        if arguments.prefixes { corpus.prefixes() } else { corpus.next_word() }
    };
    let (train, mut validation) = examples(&corpus).split(flags.validation_fraction());
    if let Some(files) = flags.validation_files() {
        validation = examples(&reader.tokenizer(corpus.tokenizer()).open(files)?);
    }
    let (train_lines, _) = corpus.next_word().split(flags.validation_fraction());
    Ok(Data { examples: examples(&corpus).len(), corpus, train, train_lines, validation })
}
