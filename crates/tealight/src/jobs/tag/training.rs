//! Fine-tuning an encoder on tagged texts.

use std::path::Path;

use serde::{Deserialize, Serialize};
use tealight_sys::warn;

use super::scores::entity_metrics;
use crate::Result;
use crate::data::{Files, TagSet, TaggedTexts, TaggedTextsBuilder, WordWindows};
use crate::jobs::encoder::{EncoderTraining, EncoderTrainingBuilder, JobParts};
use crate::jobs::{JobKind, recipe};
use crate::models::{Bert, BertForTokenClassification, PretrainedModel};
use crate::train::{Classification, Monitor};

/// The tokens in a window, unless the model's limit is less.
pub(super) const USUAL_LENGTH: usize = 512;

/// A pretrained encoder and a file of texts whose entities are marked, ready to train.
///
/// ```no_run
/// use tealight::jobs::{TagTraining, Tagger};
///
/// let base = "sentence-transformers/all-MiniLM-L6-v2";
/// let training = TagTraining::builder().checkpoints("runs/names").open(base, "train.conll")?;
/// training.fit(&mut training.trainer(), training.epochs())?;
///
/// println!("{:?}", Tagger::open("runs/names")?.tag(["Zoë flew to Lima"])?);
/// # Ok::<(), tealight::Error>(())
/// ```
pub type TagTraining = EncoderTraining<BertForTokenClassification>;

/// The options that only [`TagTraining`] has. Its builder sets them.
#[derive(Clone, Debug, Default)]
pub struct TagOptions {
    reader: TaggedTextsBuilder,
    stride: Option<usize>,
}

/// What the job's record keeps.
#[derive(Serialize, Deserialize)]
pub(super) struct TagSettings {
    pub stride: usize,
    labels: Vec<String>,
}

impl TagTraining {
    /// The default options.
    pub fn builder() -> EncoderTrainingBuilder<TagOptions> {
        EncoderTrainingBuilder::new(TagOptions::default())
    }
}

impl EncoderTrainingBuilder<TagOptions> {
    /// How the files are read: their columns, and the names of numbered tags.
    pub fn reader(mut self, reader: TaggedTextsBuilder) -> Self {
        self.own.reader = reader;
        self
    }

    /// The most tokens that neighbouring windows of a long text share. Default: a quarter of a window.
    pub fn stride(mut self, tokens: impl Into<Option<usize>>) -> Self {
        self.own.stride = tokens.into();
        self
    }

    /// Opens a model on the hub, a model's folder or a run, and scans the files. A model that is a
    /// tagger keeps its head if that has all of the data's types.
    pub fn open(&self, model: impl AsRef<Path>, files: impl Into<Files>) -> Result<TagTraining> {
        let opening = self.start(JobKind::Tag, model.as_ref())?;
        let (config, max_length) = (opening.config(), opening.max_length(USUAL_LENGTH)?);
        let earlier = opening.earlier::<TagSettings>()?.map(|then| then.stride);
        // An earlier run's stride may not suit shorter windows.
        let earlier = earlier.filter(|&stride| opening.resumes() || stride <= max_length / 2);
        let stride = self.own.stride.or(earlier).unwrap_or(max_length / 4);
        let windows = WordWindows::new(opening.pretrained.tokenizer(), max_length, stride)?;

        let has_head = config.is_saved_as(BertForTokenClassification::CLASS_SUFFIX);
        let own_tags = has_head.then(|| TagSet::new(config.labels()));
        let mut reader = self.own.reader.clone().skip_bad_rows(self.skip_bad_rows);
        if let Some(tags) = own_tags.as_ref().filter(|_| self.only_scores) {
            reader = reader.known_types(tags.types());
        }
        let all = reader.open(files)?;
        if !(has_head && self.only_scores) {
            all.expect_entities()?;
        }
        let kept =
            own_tags.filter(|tags| all.types().iter().all(|name| tags.types().contains(name)));
        let keeps_head = kept.is_some();
        if has_head && !keeps_head && !opening.resumes() {
            warn("the model's tags lack some of the data's types, so it gets a new head");
        }
        let tags = kept.unwrap_or_else(|| TagSet::of_types(all.types()));
        let (train, validation) = match &self.validation_files {
            Some(files) => (all.clone(), reader.known_types(tags.types()).open(files.clone())?),
            None => all.split(self.held_out)?,
        };

        let (examples, scored) =
            (train.examples(&windows, &tags)?, validation.examples(&windows, &tags)?);
        let (count, rate, monitor) =
            (examples.len().unwrap_or(0), opening.learning_rate(), monitor(&validation)?);
        let mut summary = all.summary()?;
        if count > train.len() {
            summary +=
                &format!("\nlong texts go in windows of {max_length} tokens: {count} examples");
        }
        opening.finish(JobParts {
            model: BertForTokenClassification::new(Bert::new(&config.with_labels(tags.labels()))),
            lora: |model, rank| Ok(model.lora(rank)),
            keeps_head,
            settings: serde_json::json!(TagSettings { stride, labels: tags.labels().into() }),
            max_length,
            examples,
            rows: all.len(),
            validation_rows: validation.len(),
            summary,
            // Every word is a target, so fewer examples are needed than to classify.
            epochs: 16_000usize.div_ceil(count.max(1)).clamp(3, 20),
            trainer: Box::new(move |model| {
                let (texts, windows, tags) = (validation.clone(), windows.clone(), tags.clone());
                recipe::trainer(model, Classification::new(), rate)
                    .batch_size(if count < 500 { 8 } else { 16 })
                    .validation(&scored)
                    .further_metrics(move |model, pass| {
                        pass.run(|| entity_metrics(model, &texts, &windows, &tags))
                    })
                    .keep_best(monitor.clone())
            }),
            save: Box::new(|_| Ok(())),
        })
    }
}

/// Without an entity to find, F1 is 0 in every epoch, and the first would be kept.
fn monitor(validation: &TaggedTexts) -> Result<Monitor> {
    for text in validation.texts() {
        if !text?.entities.is_empty() {
            return Ok(Monitor::highest("f1"));
        }
    }
    if !validation.is_empty() {
        warn(
            "the validation texts have no entity, so their F1 is 0, and the loss chooses the best epoch",
        );
    }
    Ok(Monitor::lowest("loss"))
}
