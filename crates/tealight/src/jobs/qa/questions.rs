//! What the job shares with programs that build their own model, such as `distilbert_qa`.

use crate::Result;
use crate::data::{Files, HoldOut, SlidingWindows, Squad, SquadBuilder};
use crate::jobs::recipe;
use crate::models::{Answerer, BertConfig, BertForQuestionAnswering, Pretrained};
use crate::train::{Metrics, SpanExtraction, Trainer};

/// The questions of a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Questions {
    /// All that was read from the training files.
    pub all: Squad,
    /// Those that are trained on.
    pub train: Squad,
    /// Those that are scored.
    pub validation: Squad,
}

impl Questions {
    /// Scans the files. Without `validation` files, whole paragraphs are `held_out`.
    pub fn open(
        reader: &SquadBuilder,
        files: Files,
        validation: Option<Files>,
        held_out: HoldOut,
    ) -> Result<Self> {
        let all = reader.open(files)?;
        let (train, held_out) =
            all.split(if validation.is_some() { HoldOut::new(0.0) } else { held_out })?;
        let validation = validation.map_or(Ok(held_out), |files| reader.open(files))?;
        Ok(Self { all, train, validation })
    }
}

/// How a model reads its contexts and chooses its answers.
#[derive(Clone, Debug)]
#[must_use]
pub struct Answering {
    windows: SlidingWindows,
    answerer: Answerer,
    config: BertConfig,
}

impl Answering {
    /// The default number of tokens in a window.
    pub const MAX_LENGTH: usize = 384;
    /// The default number of tokens that neighbouring windows share.
    pub const STRIDE: usize = 128;
    /// The default number of windows in a batch.
    pub const BATCH_SIZE: usize = 16;

    /// Windows of `max_length` tokens that overlap by `stride`, and the model's own threshold for
    /// giving no answer, unless there is another.
    pub fn new(
        pretrained: &Pretrained,
        max_length: usize,
        stride: usize,
        no_answer_threshold: Option<f32>,
    ) -> Result<Self> {
        let windows = pretrained.windows(max_length, stride)?;
        let (answerer, config) = (Answerer::new(&windows), pretrained.config().clone());
        let threshold = no_answer_threshold.or(config.no_answer_threshold());
        let answering = Self { windows, answerer, config }.with_threshold(threshold);
        answering.answerer.check().map(|()| answering)
    }

    /// Takes a threshold of 0 if there is none, and some of `questions` have no answer.
    pub fn suited_to(self, questions: &Questions) -> Self {
        let threshold = self.config.no_answer_threshold();
        self.with_threshold(threshold.or(questions.all.has_unanswerable().then_some(0.0)))
    }

    /// The most tokens in an answer. `None` keeps the model's limit.
    pub fn max_answer_tokens(self, tokens: Option<usize>) -> Self {
        let Some(tokens) = tokens else { return self };
        let config = self.config.with_max_answer_tokens(tokens);
        Self { answerer: self.answerer.max_answer_tokens(tokens), config, ..self }
    }

    /// See [`Answerer::batch_size`].
    pub fn batch_size(self, windows: usize) -> Self {
        Self { answerer: self.answerer.batch_size(windows), ..self }
    }

    /// The windows that contexts are cut into.
    pub fn windows(&self) -> &SlidingWindows {
        &self.windows
    }

    /// What decodes the model's logits.
    pub fn answerer(&self) -> &Answerer {
        &self.answerer
    }

    /// The model's configuration, with the threshold and the limit that are saved with it.
    pub fn config(&self) -> &BertConfig {
        &self.config
    }

    /// A trainer with the jobs' recipe, which scores its answers to `validation`.
    pub fn trainer<'a>(
        &self,
        model: &'a BertForQuestionAnswering,
        learning_rate: f64,
        validation: &Squad,
    ) -> Trainer<'a, BertForQuestionAnswering> {
        let trainer = recipe::trainer(model, SpanExtraction::new(), learning_rate)
            .batch_size(Self::BATCH_SIZE);
        if validation.is_empty() {
            return trainer;
        }
        let (answerer, validation) = (self.answerer.clone(), validation.clone());
        trainer.validator(move |model, pass| {
            let scores = pass.run(|| answerer.evaluate(model, &validation))?;
            Ok(Metrics::from_means(scores.questions(), scores.means()))
        })
    }

    pub(super) fn with_threshold(self, threshold: Option<f32>) -> Self {
        let config = self.config.with_no_answer_threshold(threshold);
        Self { answerer: self.answerer.no_answer_threshold(threshold), config, ..self }
    }
}
