//! Fine-tuning an encoder on pairs or triplets of texts.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::accuracy::accuracy;
use super::task::Matching;
use crate::data::{Files, PromptedTokenizer, TextPairs};
use crate::jobs::encoder::{EncoderTraining, EncoderTrainingBuilder, JobParts, epochs_for};
use crate::jobs::{JobKind, recipe};
use crate::models::{Bert, EmbeddingConfig};
use crate::train::Monitor;
use crate::{ErrorKind, Result};

const BATCH_SIZE: usize = 64;
/// By default. More would make a model forget what it knew.
const MOST_EPOCHS: usize = 5;

/// A pretrained encoder and a file of pairs or triplets, ready to train. Each query learns to pick
/// its own match among those of its batch of 64. [`Embedder`](super::Embedder) has an example.
pub type EmbedTraining = EncoderTraining<Bert>;

/// The options that only [`EmbedTraining`] has. Its builder sets them.
#[derive(Clone, Debug, Default)]
pub struct EmbedOptions {
    columns: Vec<String>,
    prompts: [Option<String>; 2],
    targets: Option<Files>,
    validation_targets: Option<Files>,
}

/// What the record stores, so that a resumed run refuses a change.
#[derive(Serialize, Deserialize)]
struct EmbedSettings {
    query_prompt: String,
    document_prompt: String,
}

impl EmbedTraining {
    /// The default options.
    pub fn builder() -> EncoderTrainingBuilder<EmbedOptions> {
        EncoderTrainingBuilder::new(EmbedOptions::default())
    }
}

impl EncoderTrainingBuilder<EmbedOptions> {
    /// The columns of the query, of its match and, if there is one, of the negative: names, or
    /// numbers from 1. Default: found from the header and the first rows.
    pub fn columns(mut self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.own.columns = columns.into_iter().map(Into::into).collect();
        self
    }

    /// The text before each query. The saved model keeps it. Default: the model's `query` prompt.
    pub fn query_prompt<'a>(mut self, prompt: impl Into<Option<&'a str>>) -> Self {
        self.own.prompts[0] = prompt.into().map(String::from);
        self
    }

    /// The text before each match and negative. Default: the model's `document` prompt.
    pub fn document_prompt<'a>(mut self, prompt: impl Into<Option<&'a str>>) -> Self {
        self.own.prompts[1] = prompt.into().map(String::from);
        self
    }

    /// Files whose line *n* matches line *n* of the training files. Default: each row has both texts.
    pub fn targets(mut self, files: impl Into<Option<Files>>) -> Self {
        self.own.targets = files.into();
        self
    }

    /// The same for the [validation files](Self::validation).
    pub fn validation_targets(mut self, files: impl Into<Option<Files>>) -> Self {
        self.own.validation_targets = files.into();
        self
    }

    /// Opens `model`, a folder or a name on the hub, and scans the files.
    pub fn open(&self, model: impl AsRef<Path>, files: impl Into<Files>) -> Result<EmbedTraining> {
        let opening = self.start(JobKind::Embed, model.as_ref())?;
        let config = EmbeddingConfig::open(&opening.pretrained)?;
        let earlier = opening.earlier::<EmbedSettings>()?;
        let earlier = earlier.map(|own| [own.query_prompt, own.document_prompt]);
        let usual = earlier.unwrap_or_else(|| config.pair_prompts().map(String::from));
        let prompts =
            [0, 1].map(|side| self.own.prompts[side].as_ref().unwrap_or(&usual[side]).clone());
        let max_length = opening.max_length(config.max_length())?;
        let config = config.with_max_length(max_length).with_pair_prompts(prompts.clone());

        let [for_queries, for_documents] = prompts.each_ref().map(|prompt| {
            let tokenizer = opening.pretrained.tokenizer();
            PromptedTokenizer::new(tokenizer, prompt, max_length, config.is_lower_case())
        });
        let tokenizers = [for_queries?, for_documents?];
        let all = self.read(files.into(), &self.own.targets, None, &tokenizers)?;
        let examples = all.examples();
        let (train, validation) = match &self.validation_files {
            Some(files) => {
                let own = self.read(
                    files.clone(),
                    &self.own.validation_targets,
                    Some(&all),
                    &tokenizers,
                )?;
                (examples.clone(), own.examples())
            }
            None => examples.split(self.held_out),
        };
        train.check()?;
        if train.len() < Some(2) && !all.has_negatives() && !self.only_scores {
            return Err(ErrorKind::Data.error(
                "one pair has no other pair to be its negative. Give more pairs, or hold fewer out",
            ));
        }

        let prompt_tokens = tokenizers.each_ref().map(PromptedTokenizer::prompt_tokens);
        let (task, rate) =
            (Matching { config: config.clone(), prompt_tokens }, opening.learning_rate());
        let summary = format!("{}\n{}", all.summary(), describe(&config));
        let [query_prompt, document_prompt] = prompts;
        let parts = JobParts {
            model: Bert::new(&opening.config()),
            lora: |model, rank| Ok(model.lora(rank)),
            keeps_head: true,
            settings: serde_json::json!(EmbedSettings { query_prompt, document_prompt }),
            max_length,
            rows: examples.len().unwrap_or(0),
            validation_rows: validation.len().unwrap_or(0),
            epochs: epochs_for(train.len().unwrap_or(0)).min(MOST_EPOCHS),
            examples: train,
            summary,
            trainer: Box::new(move |model| {
                let (task, pairs) = (task.clone(), validation.clone());
                recipe::trainer(model, task.clone(), rate)
                    .batch_size(BATCH_SIZE)
                    .validation(&validation)
                    .further_metrics(move |model, pass| pass.run(|| accuracy(model, &task, &pairs)))
                    .keep_best(Monitor::highest("accuracy"))
            }),
            save: Box::new(move |folder| config.save(folder)),
        };
        opening.finish(parts)
    }

    fn read(
        &self,
        files: Files,
        targets: &Option<Files>,
        earlier: Option<&TextPairs>,
        tokenizers: &[PromptedTokenizer; 2],
    ) -> Result<TextPairs> {
        let reader =
            TextPairs::builder().skip_bad_rows(self.skip_bad_rows).columns(&self.own.columns);
        Ok(match targets {
            Some(targets) => reader.open_parallel(files, targets.clone(), tokenizers)?,
            None => earlier
                .into_iter()
                .fold(reader, |own, pairs| own.like(pairs))
                .open(files, tokenizers)?,
        })
    }
}

fn describe(config: &EmbeddingConfig) -> String {
    let (width, pooling, length) = (config.width(), config.pooling(), config.max_length());
    let pooling = Vec::from_iter(pooling.iter().map(|own| format!("{own:?}"))).join(" and ");
    let normalized = if config.is_normalized() { ", normalised" } else { "" };
    let vectors =
        format!("vectors: {width} wide, by {pooling} pooling of up to {length} tokens{normalized}");
    match config.pair_prompts() {
        ["", ""] => vectors,
        [query, document] => {
            format!(
                "{vectors}\nprompts: {query:?} before queries, and {document:?} before the other texts"
            )
        }
    }
}
