//! Fine-tuning an encoder on questions in SQuAD's formats.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Answering, Questions};
use crate::Result;
use crate::data::{Files, Squad};
use crate::jobs::JobKind;
use crate::jobs::encoder::{EncoderTraining, EncoderTrainingBuilder, JobParts};
use crate::models::{Bert, BertForQuestionAnswering};
use crate::train::Monitor;

const EPOCHS: usize = 3;

/// A pretrained encoder and a file of questions, ready to train. [`QaModel`](super::QaModel) has an
/// example.
pub type QaTraining = EncoderTraining<BertForQuestionAnswering>;

/// The options that only [`QaTraining`] has. Its builder sets them.
#[derive(Clone, Debug, Default)]
pub struct QaOptions {
    stride: Option<usize>,
    no_answer_threshold: Option<f32>,
}

/// What the record stores.
#[derive(Serialize, Deserialize)]
pub(super) struct QaSettings {
    pub stride: usize,
    no_answer_threshold: Option<f32>,
    max_answer_tokens: Option<usize>,
}

/// A third of a window, and at most the usual 128 tokens.
pub(super) fn usual_stride(max_length: usize) -> usize {
    Answering::STRIDE.min(max_length / 3)
}

impl QaTraining {
    /// The default options.
    pub fn builder() -> EncoderTrainingBuilder<QaOptions> {
        EncoderTrainingBuilder::new(QaOptions::default())
    }
}

impl EncoderTrainingBuilder<QaOptions> {
    /// The tokens of context that neighbouring windows share. Default: a third of a window, and at
    /// most 128.
    pub fn stride(mut self, tokens: impl Into<Option<usize>>) -> Self {
        self.own.stride = tokens.into();
        self
    }

    /// Gives no answer where that scores this much above the best span. Default: the model's, or
    /// else 0 if some questions have no answer.
    pub fn no_answer_threshold(mut self, threshold: impl Into<Option<f32>>) -> Self {
        self.own.no_answer_threshold = threshold.into();
        self
    }

    /// Opens `model`, a folder or a name on the hub, and scans the files.
    pub fn open(&self, model: impl AsRef<Path>, files: impl Into<Files>) -> Result<QaTraining> {
        let opening = self.start(JobKind::Qa, model.as_ref())?;
        let reader = Squad::builder().skip_bad_rows(self.skip_bad_rows);
        let validation = self.validation_files.clone();
        let questions = Questions::open(&reader, files.into(), validation, self.held_out)?;

        let (earlier, options) = (opening.earlier::<QaSettings>()?, &self.own);
        let (earlier, max_length) = (earlier.as_ref(), opening.max_length(Answering::MAX_LENGTH)?);
        let stride =
            options.stride.or(earlier.map(|own| own.stride)).unwrap_or(usual_stride(max_length));
        let threshold =
            options.no_answer_threshold.or(earlier.and_then(|own| own.no_answer_threshold));
        let answering = Answering::new(&opening.pretrained, max_length, stride, threshold)?
            .suited_to(&questions)
            .max_answer_tokens(earlier.and_then(|own| own.max_answer_tokens));
        // The limit must not follow the answers that are scored.
        let limit = (!self.only_scores)
            .then(|| answering.answerer().max_answer_tokens_for(&questions.train));
        let answering = answering.max_answer_tokens(limit.transpose()?);
        answering.windows().check(&questions.validation)?;

        let (no_answer_threshold, max_answer_tokens) =
            (answering.config().no_answer_threshold(), answering.config().max_answer_tokens());
        let mut config = opening.config().with_no_answer_threshold(no_answer_threshold);
        if let Some(tokens) = max_answer_tokens {
            config = config.with_max_answer_tokens(tokens);
        }
        let (Questions { all, train, validation }, rate) = (questions, opening.learning_rate());
        let parts = JobParts {
            model: BertForQuestionAnswering::new(Bert::new(&config)),
            lora: |model, rank| Ok(model.lora(rank)),
            keeps_head: true,
            settings: serde_json::json!(QaSettings {
                stride,
                no_answer_threshold,
                max_answer_tokens
            }),
            max_length,
            examples: train.examples(answering.windows())?,
            rows: all.len(),
            validation_rows: validation.len(),
            summary: all.summary()?,
            epochs: EPOCHS,
            trainer: Box::new(move |model| {
                answering.trainer(model, rate, &validation).keep_best(Monitor::highest("f1"))
            }),
            save: Box::new(|_| Ok(())),
        };
        opening.finish(parts)
    }
}
