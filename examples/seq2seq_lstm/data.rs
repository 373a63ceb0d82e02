//! Reads the sentence pairs that the flags name.

use tealight::data::{PairVocabularies, SentencePairsBuilder};
use tealight::prelude::*;

use crate::Arguments;

pub struct Data {
    /// The training data, or the validation file if that is all there is.
    pub pairs: SentencePairs,
    pub train: Dataset,
    pub validation: Dataset,
}

/// Scans the data, or else the built-in pairs, with a `saved` model's vocabularies if there is one.
pub fn read_data(arguments: &Arguments, saved: Option<&PairVocabularies>) -> Result<Data> {
    let flags = &arguments.flags;
    let mut reader = SentencePairs::builder()
        .columns(arguments.columns)
        .quoted(arguments.quoted)
        .skip_bad_rows(flags.skip_bad_rows());
    if let Some(saved) = saved {
        reader = reader.vocabularies(saved);
    }
    if let Some(files) = flags.validation_files().filter(|_| flags.only_evaluates()) {
        let pairs = open(&reader, files, flags.validation_target_files())?;
        return Ok(Data { train: pairs.examples(), validation: pairs.examples(), pairs });
    }
    let files =
        flags.files().unwrap_or_else(|| Files::from_text(include_str!("../data/pairs.tsv")));
    let limited = reader.clone().samples(arguments.samples).max_length(arguments.max_length);
    let pairs = open(&limited, files, flags.target_files())?;
    let (train, mut validation) = pairs.examples().split(flags.validation_fraction());
    if let Some(files) = flags.validation_files() {
        let reader = reader.vocabularies(pairs.vocabularies());
        validation = open(&reader, files, flags.validation_target_files())?.examples();
    }
    Ok(Data { pairs, train, validation })
}

fn open(
    reader: &SentencePairsBuilder,
    files: Files,
    targets: Option<Files>,
) -> Result<SentencePairs> {
    Ok(match targets {
        Some(targets) => reader.open_parallel(files, targets)?,
        None => reader.open(files)?,
    })
}
