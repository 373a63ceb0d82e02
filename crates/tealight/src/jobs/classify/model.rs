//! A trained classifier, and its predictions.

use std::path::Path;
use std::sync::Arc;

use super::task::{Labelling, THRESHOLD, greatest};
use crate::data::{Example, LabelType, TextSchema};
use crate::jobs::JobKind;
use crate::jobs::encoder::{EncoderModel, Saved, impl_model_options};
use crate::models::{Bert, BertForSequenceClassification};
use crate::{ErrorKind, Result, Tensor};

/// Gives texts their labels, or a number, inside a memory budget. Threads that share it take turns.
/// [`ClassifyTraining`](super::ClassifyTraining) has an example.
#[must_use]
pub struct Classifier {
    encoder: EncoderModel<BertForSequenceClassification>,
    label_type: LabelType,
    labels: Arc<[String]>,
    schema: Option<TextSchema>,
    max_length: usize,
}

impl_model_options!(Classifier);

impl Classifier {
    /// Opens a run's folder, or a classifier of `transformers` in a folder or on the hub.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        let saved = Saved::open(JobKind::Classify, name.as_ref())?;
        let config = saved.pretrained.config().clone();
        let task = Labelling::of(&config);
        Ok(Self {
            label_type: task.0,
            labels: config.labels().into(),
            schema: saved.settings()?,
            max_length: saved.max_length().unwrap_or(config.max_length()),
            encoder: saved
                .load(BertForSequenceClassification::new(Bert::for_first_tokens(&config)), task)?,
        })
    }

    /// A prediction for each text, in their order. A text over the model's limit loses its end.
    pub fn classify(&self, texts: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<Prediction>> {
        self.classify_rows(texts.into_iter().map(|text| [text]))
    }

    /// As [`classify`](Self::classify), for rows that may be pairs, such as `[premise, hypothesis]`.
    pub fn classify_rows<T: AsRef<str>>(
        &self,
        rows: impl IntoIterator<Item: AsRef<[T]>>,
    ) -> Result<Vec<Prediction>> {
        let (mut rows, mut predictions) = (rows.into_iter(), Vec::new());
        loop {
            let mut text_bytes = 0;
            let batch = rows.by_ref().take(self.encoder.batch_size).map(|row| {
                text_bytes += row.as_ref().iter().map(|text| text.as_ref().len()).sum::<usize>();
                self.encode(row.as_ref())
            });
            let (examples, cuts): (Vec<_>, Vec<_>) = batch.collect::<Result<_>>()?;
            if examples.is_empty() {
                return Ok(predictions);
            }
            self.encoder.make_room(text_bytes, 0)?;
            let outputs = self.encoder.predictor.predict_examples(examples)?;
            let found = Prediction::of_rows(self.label_type, &self.labels, &outputs)?;
            let found = found.into_iter().zip(cuts);
            predictions.extend(found.map(|(own, is_cut)| Prediction { is_cut, ..own }));
        }
    }

    /// The labels, in the order of a prediction's [scores](Prediction::scores).
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// Whether the model gives one class, several labels or a number.
    pub fn label_type(&self) -> LabelType {
        self.label_type
    }

    /// The columns that the model was trained on, if `tealight` trained it.
    pub fn schema(&self) -> Option<&TextSchema> {
        self.schema.as_ref()
    }

    fn encode(&self, texts: &[impl AsRef<str>]) -> Result<(Example, bool)> {
        let refusal = |problem: &str| Err(ErrorKind::Data.error(problem.to_owned()));
        match (self.schema.as_ref().map(|schema| schema.text_columns.len()), texts.len()) {
            (Some(2), 1) => {
                return refusal(
                    "the model was trained on pairs of texts: give two, as with --pair",
                );
            }
            (Some(1), 2) => {
                return refusal("the model was trained on single texts, and not on pairs");
            }
            _ => {}
        }
        let texts = Vec::from_iter(texts.iter().map(AsRef::<str>::as_ref));
        if texts.iter().any(|text| text.trim().is_empty()) {
            return refusal("a text to classify is empty");
        }
        let (inputs, is_cut) =
            self.encoder.pretrained.tokenizer().encode_texts(&texts, self.max_length)?;
        Ok((Example::from_fields(inputs, []), is_cut))
    }
}

/// What a [`Classifier`] says about one text, or an [`ImageModel`](crate::jobs::ImageModel) about one
/// picture.
#[derive(Clone, Debug, PartialEq)]
pub struct Prediction {
    label_type: LabelType,
    labels: Arc<[String]>,
    scores: Vec<f32>,
    is_cut: bool,
}

impl Prediction {
    /// One for each row of a model's `outputs`.
    pub(in crate::jobs) fn of_rows(
        label_type: LabelType,
        labels: &Arc<[String]>,
        outputs: &Tensor,
    ) -> Result<Vec<Self>> {
        let outputs = outputs.to_vec()?;
        if outputs.iter().any(|output| !output.is_finite()) {
            return Err(ErrorKind::Model.error(
                "the model's output is not finite. Use --precision f32, or check its weights",
            ));
        }
        let of_row = |scores: &[f32]| Self {
            label_type,
            labels: labels.clone(),
            scores: scores.into(),
            is_cut: false,
        };
        Ok(outputs.chunks(labels.len()).map(of_row).collect())
    }

    /// The likeliest label. A model of a number has none.
    pub fn label(&self) -> Option<&str> {
        self.number().is_none().then(|| self.labels[greatest(&self.scores)].as_str())
    }

    /// The labels that apply, each with its probability: the likeliest class or, of several labels,
    /// all that are above 0.5.
    pub fn labels(&self) -> Vec<(&str, f32)> {
        let best = greatest(&self.scores);
        let applies = |&index: &usize| match self.label_type {
            LabelType::Class => index == best,
            LabelType::Several => self.scores[index] > THRESHOLD,
            LabelType::Number => false,
        };
        (0..self.scores.len())
            .filter(applies)
            .map(|index| (self.labels[index].as_str(), self.scores[index]))
            .collect()
    }

    /// The number, if the model predicts one.
    pub fn number(&self) -> Option<f32> {
        self.scores.first().copied().filter(|_| self.label_type == LabelType::Number)
    }

    /// The probability of each of the model's [labels](Classifier::labels), or the number.
    pub fn scores(&self) -> &[f32] {
        &self.scores
    }

    /// Whether the text was over the model's limit, so that its end was not read.
    pub fn is_cut(&self) -> bool {
        self.is_cut
    }
}
