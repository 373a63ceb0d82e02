//! Reads the subword pairs that the flags name.

use std::io::{Write, stderr};
use std::path::{Path, PathBuf};

use tealight::cli::{Flags, Job};
use tealight::data::{PairColumns, SubwordPairs, SubwordPairsBuilder, SubwordTokenizer};
use tealight::models::Translator;
use tealight::prelude::*;

const TOKENIZER_FILE: &str = "tokenizer.json";

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct SubwordFlags {
    /// Use this tokenizer.json, and learn no vocabulary
    #[arg(long, value_name = "FILE", conflicts_with_all = ["model", "synthetic", "vocab"], help_heading = "Data")]
    tokenizer: Option<PathBuf>,
    /// The columns of the source and the target, counted from 1. Default: 1,2
    #[arg(long, value_name = "SOURCE,TARGET", conflicts_with_all = ["synthetic", "targets"], help_heading = "Data")]
    columns: Option<PairColumns>,
    /// Whether cells are quoted as a spreadsheet saves them. Default: each file shows which
    #[arg(long, value_name = "true|false", conflicts_with = "synthetic", help_heading = "Data")]
    quoted: Option<bool>,
    /// Read only the first so many pairs
    #[arg(long, value_name = "N", conflicts_with = "synthetic", help_heading = "Data")]
    samples: Option<usize>,
    /// Drop pairs with more subwords than this on either side
    #[arg(long, value_name = "N", default_value_t = 256, help_heading = "Data")]
    max_length: usize,
    /// Measure BLEU after each epoch on at most so many validation pairs; 0 for no BLEU
    #[arg(long, value_name = "N", default_value_t = 4000, help_heading = "Data")]
    bleu_pairs: usize,
}

/// The pairs that [`SubwordFlags::read`] has found.
pub struct SubwordCorpus {
    pub tokenizer: SubwordTokenizer,
    train: Dataset,
    validation: Dataset,
    /// The validation pairs to measure BLEU on.
    pub references: Vec<(Vec<u32>, String)>,
    examples: Option<usize>,
    summary: String,
}

impl SubwordFlags {
    /// The tokenizer that is given, or saved with the model, or in the checkpoint to resume from.
    pub fn tokenizer(&self, flags: &Flags) -> Result<Option<SubwordTokenizer>> {
        if let Some(path) = self.tokenizer.clone().or(flags.model_file(TOKENIZER_FILE)?) {
            return Ok(Some(SubwordTokenizer::load(path)?));
        }
        let attached = flags.checkpoints().map_or(Ok(None), |own| own.attached(TOKENIZER_FILE))?;
        Ok(attached.as_deref().map(SubwordTokenizer::from_json).transpose()?)
    }

    /// Scans the data, or else the `built_in` pairs. Without a [`tokenizer`](Self::tokenizer) it
    /// learns one of `--vocab` ids, or else of `vocabulary`.
    pub fn read(&self, flags: &Flags, vocabulary: usize, built_in: &str) -> Result<SubwordCorpus> {
        if self.max_length > Translator::LONGEST_SENTENCE {
            let expected = format!("at most {}", Translator::LONGEST_SENTENCE);
            return Err(Error::setting("--max-length", self.max_length, expected));
        }
        let known = self.tokenizer(flags)?;
        if known.as_ref().zip(flags.vocabulary_size()).is_some_and(|(own, limit)| limit < own.len())
        {
            return Err(Error::other("a saved model keeps its vocabulary: leave --vocab out"));
        }
        let reader = SubwordPairs::builder()
            .vocabulary_limit(flags.vocabulary_size().unwrap_or(vocabulary))
            .tokenizer(known.as_ref())
            .columns(self.columns)
            .quoted(self.quoted)
            .max_length(self.max_length)
            .skip_bad_rows(flags.skip_bad_rows());
        let open_validation = |reader, files| open(reader, files, flags.validation_target_files());
        let only_evaluated = flags.validation_files().filter(|_| flags.only_evaluates());
        let mut pairs = match &only_evaluated {
            Some(files) => open_validation(reader.clone(), files.clone())?,
            None => {
                let files = flags.files().unwrap_or_else(|| Files::from_text(built_in));
                open(reader.clone().samples(self.samples), files, flags.target_files())?
            }
        };
        let (tokenizer, all, summary) =
            (pairs.tokenizer().clone(), pairs.examples(), pairs.summary());
        let (train, mut validation) = all.split(flags.validation_fraction());
        if let Some(files) = flags.validation_files() {
            if only_evaluated.is_none() {
                pairs = open_validation(reader.tokenizer(&tokenizer), files)?;
            }
            validation = pairs.examples();
        }
        let references = pairs.references(&validation, self.bleu_pairs)?;
        if let Some(len) = validation.len().filter(|&len| (1..len).contains(&references.len())) {
            let some = references.len();
            let _ = writeln!(
                stderr(),
                "BLEU is on {some} of the {len} validation pairs (--bleu-pairs)"
            );
        }
        Ok(SubwordCorpus { tokenizer, train, validation, references, examples: all.len(), summary })
    }
}

fn open(reader: SubwordPairsBuilder, files: Files, targets: Option<Files>) -> Result<SubwordPairs> {
    Ok(match targets {
        Some(targets) => reader.open_parallel(files, targets)?,
        None => reader.open(files)?,
    })
}

impl SubwordCorpus {
    /// As [`Flags::configure`], with the validation data, and the tokenizer in every checkpoint.
    pub fn configure<'a, M: Module>(
        &self,
        flags: &Flags,
        trainer: Trainer<'a, M>,
    ) -> Trainer<'a, M> {
        let trainer = flags.configure(trainer).validation(&self.validation);
        match flags.checkpoints() {
            Some(own) => trainer.checkpoints(own.attach(TOKENIZER_FILE, self.tokenizer.as_json())),
            None => trainer,
        }
    }

    /// Training on these pairs. It saves the tokenizer, and whatever `save` adds.
    pub fn job<'a>(&'a self, save: impl Fn(&Path) -> Result<()> + 'a) -> Job<'a> {
        let job =
            Job::new(&self.train).examples(self.examples).vocabulary_size(self.tokenizer.len());
        job.data_summary(&self.summary).perplexity().save(move |folder| {
            self.tokenizer.save(folder.join(TOKENIZER_FILE))?;
            save(folder)
        })
    }
}
