//! Fine-tuning an encoder on labelled texts.

use std::path::Path;

use tealight_sys::warn;

use super::task::Labelling;
use crate::Result;
use crate::data::{Files, LabelType, LabelledTexts, LabelledTextsBuilder, TextSchema};
use crate::jobs::encoder::{
    EncoderTraining, EncoderTrainingBuilder, JobParts, epochs_for, save_max_length,
};
use crate::jobs::{JobKind, recipe};
use crate::models::{Bert, BertConfig, BertForSequenceClassification, PretrainedModel};

/// A pretrained encoder and a file of labelled texts, ready to train.
///
/// ```no_run
/// use tealight::jobs::{Classifier, ClassifyTraining};
///
/// let base = "sentence-transformers/all-MiniLM-L6-v2";
/// let training = ClassifyTraining::builder().checkpoints("runs/intent").open(base, "train.csv")?;
/// training.fit(&mut training.trainer(), training.epochs())?;
///
/// let predictions = Classifier::open("runs/intent")?.classify(["Where is my card?"])?;
/// println!("{:?}", predictions[0].label());
/// # Ok::<(), tealight::Error>(())
/// ```
pub type ClassifyTraining = EncoderTraining<BertForSequenceClassification>;

/// The options that only [`ClassifyTraining`] has. Its builder sets them.
#[derive(Clone, Debug, Default)]
pub struct ClassifyOptions {
    text_columns: Vec<String>,
    label_columns: Vec<String>,
    label_type: Option<LabelType>,
    separator: Option<String>,
}

impl ClassifyTraining {
    /// The default options.
    pub fn builder() -> EncoderTrainingBuilder<ClassifyOptions> {
        EncoderTrainingBuilder::new(ClassifyOptions::default())
    }
}

impl EncoderTrainingBuilder<ClassifyOptions> {
    /// The column of the text, or the two of a pair. Default: found by name, such as `text`.
    pub fn text_columns(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.own.text_columns = names.into_iter().map(Into::into).collect();
        self
    }

    /// The column of the labels, or a column of 0 and 1 for each label. Default: found by name, such
    /// as `label`.
    pub fn label_columns(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.own.label_columns = names.into_iter().map(Into::into).collect();
        self
    }

    /// Default: lists are several labels, fractions are a number, and the rest are classes.
    pub fn label_type(mut self, label_type: impl Into<Option<LabelType>>) -> Self {
        self.own.label_type = label_type.into();
        self
    }

    /// What stands between several labels in one cell. Default: a cell is one label.
    pub fn label_separator<'a>(mut self, separator: impl Into<Option<&'a str>>) -> Self {
        self.own.separator = separator.into().map(String::from);
        self
    }

    /// Opens a model on the hub, a model's folder or a run, and scans the files. A model that is a
    /// classifier keeps its head only if its labels are the data's.
    pub fn open(
        &self,
        model: impl AsRef<Path>,
        files: impl Into<Files>,
    ) -> Result<ClassifyTraining> {
        let opening = self.start(JobKind::Classify, model.as_ref())?;
        let (config, tokenizer) = (opening.config(), opening.pretrained.tokenizer());
        let (earlier, max_length) = (opening.earlier::<TextSchema>()?, opening.max_length(512)?);
        let has_head = config.is_saved_as(BertForSequenceClassification::CLASS_SUFFIX);

        let mut reader = self.reader(earlier.as_ref()).max_length(max_length);
        reader = match earlier.as_ref().filter(|_| opening.resumes()) {
            Some(then) => reader.known_labels(&then.labels),
            None if has_head && self.only_scores => {
                reader.labels(Labelling::of(&config).0, config.labels())
            }
            None => reader.known_labels(config.labels()),
        };
        let all = reader.open(files, tokenizer)?;
        let (schema, examples) = (all.schema(), all.examples());
        let (train, validation) = match &self.validation_files {
            Some(files) => {
                let reader = reader.usual(schema).labels(schema.label_type, &schema.labels);
                let validation = reader.open(files.clone(), tokenizer)?;
                expect_like(schema, validation.schema())?;
                (examples.clone(), validation.examples())
            }
            None => examples.split(self.held_out),
        };
        train.check()?;

        let keeps_head = has_head && fits(&config, schema);
        if has_head && !keeps_head && !opening.resumes() {
            warn("the model's labels are not the data's, so it gets a new head");
        }
        warn_of_scale(&all);
        let (task, labels) = (Labelling(schema.label_type), schema.labels.clone());
        let config = config.with_labels(&labels).with_problem_type(task.problem_type());
        let (count, rate) = (train.len().unwrap_or(0), opening.learning_rate());
        opening.finish(JobParts {
            model: BertForSequenceClassification::new(Bert::for_first_tokens(&config)),
            lora: |model, rank| Ok(model.lora(rank)),
            keeps_head,
            settings: serde_json::json!(schema),
            max_length,
            examples: train,
            rows: examples.len().unwrap_or(0),
            validation_rows: validation.len().unwrap_or(0),
            summary: all.summary(),
            epochs: epochs_for(count),
            trainer: Box::new(move |model| {
                recipe::trainer(model, task, rate)
                    .batch_size(batch_size_for(count))
                    .validation(&validation)
                    .keep_best(task.monitor())
                    .class_names(&labels)
            }),
            save: Box::new(move |folder| save_max_length(folder, max_length)),
        })
    }

    fn reader(&self, earlier: Option<&TextSchema>) -> LabelledTextsBuilder {
        let ClassifyOptions { text_columns, label_columns, label_type, separator } = &self.own;
        let reader = LabelledTexts::builder()
            .text_columns(text_columns)
            .label_columns(label_columns)
            .label_type(*label_type)
            .label_separator(separator.as_deref())
            .skip_bad_rows(self.skip_bad_rows);
        earlier.into_iter().fold(reader, LabelledTextsBuilder::usual)
    }
}

fn expect_like(training: &TextSchema, validation: &TextSchema) -> Result<()> {
    let [theirs, ours] = [validation, training].map(|schema| &schema.text_columns);
    (theirs.len() == ours.len()).then_some(()).ok_or_else(|| {
        crate::ErrorKind::Data.error(format!(
            "the validation data has the text columns {theirs:?}, and the training data {ours:?}. Give both the same"
        ))
    })
}

/// Whether the model's head predicts these labels.
fn fits(config: &BertConfig, schema: &TextSchema) -> bool {
    let is_one_number = schema.label_type == LabelType::Number && config.labels().len() == 1;
    let are_numbered = config.labels().iter().map(|name| name.strip_prefix("LABEL_"));
    let are_numbered = are_numbered.eq(schema.labels.iter().map(|name| Some(name.as_str())));
    Labelling::of(config).0 == schema.label_type
        && (is_one_number || are_numbered || config.labels() == schema.labels)
}

/// Small files get more steps from smaller batches.
fn batch_size_for(examples: usize) -> usize {
    match examples {
        ..500 => 8,
        500..2_000 => 16,
        _ => 32,
    }
}

/// The saved model must give the numbers themselves, so they cannot be scaled here.
fn warn_of_scale(all: &LabelledTexts) {
    let Some([least, most]) = all.range() else { return };
    if least.abs().max(most.abs()) > 20.0 || most - least < 0.2 {
        warn(format_args!(
            "the labels go from {least} to {most}. A new head learns such numbers slowly: scale them to about 0 to 5"
        ));
    }
}
