//! A saved model that answers questions about texts.

use std::path::Path;

use super::Answering;
use super::training::{QaSettings, usual_stride};
use crate::data::{Batch, Question, Squad, Window};
use crate::jobs::JobKind;
use crate::jobs::encoder::{EncoderModel, Saved, impl_model_options};
use crate::models::{Answer, Bert, BertForQuestionAnswering};
use crate::train::{Score, SpanExtraction, Task};
use crate::{ErrorKind, Model, Result, Tensor};

/// Finds a question's answer in a text, inside a memory budget. Threads that share it take turns.
///
/// ```no_run
/// use tealight::jobs::{QaModel, QaTraining};
///
/// let base = "distilbert/distilbert-base-uncased";
/// let training = QaTraining::builder().checkpoints("runs/qa").open(base, "train-v1.1.json")?;
/// training.fit(&mut training.trainer(), training.epochs())?;
///
/// println!("{}", QaModel::open("runs/qa")?.answer("Who won?", "Zoë won the race.")?.text);
/// # Ok::<(), tealight::Error>(())
/// ```
#[must_use]
pub struct QaModel {
    encoder: EncoderModel<BertForQuestionAnswering>,
    answering: Answering,
}

impl_model_options!(QaModel);

impl QaModel {
    /// Opens a run's folder, a model's folder, or a model on the hub. A run keeps its windows.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        let saved = Saved::open(JobKind::Qa, name.as_ref())?;
        let config = saved.pretrained.config();
        let max_length =
            saved.max_length().unwrap_or(Answering::MAX_LENGTH.min(config.max_length()));
        let stride =
            saved.settings::<QaSettings>()?.map_or(usual_stride(max_length), |own| own.stride);
        let answering = Answering::new(&saved.pretrained, max_length, stride, None)?;
        let model = BertForQuestionAnswering::new(Bert::new(config));
        Ok(Self { encoder: saved.load(model, Logits)?, answering })
    }

    /// Gives no answer where that scores this much above the best span. Default: the model's
    /// threshold, or else always an answer.
    pub fn no_answer_threshold(self, threshold: f32) -> Self {
        Self { answering: self.answering.with_threshold(Some(threshold)), ..self }
    }

    /// The best answer in `context`, which may be of any length.
    pub fn answer(&self, question: &str, context: &str) -> Result<Answer> {
        if question.trim().is_empty() || context.trim().is_empty() {
            return Err(ErrorKind::Data.error("the question or its context is empty. Give both"));
        }
        let windows = self.answering.windows().cut(question.trim(), context)?;
        self.answering.answerer().decode(context, &windows, &self.logits(&windows, context.len())?)
    }

    /// Calls `receive` with each question and its answer, in order, in bounded memory.
    /// [`open_unanswered`](crate::data::SquadBuilder::open_unanswered) reads questions for it.
    pub fn answer_each(
        &self,
        questions: &Squad,
        mut receive: impl FnMut(&Question, Answer) -> Result<()>,
    ) -> Result<()> {
        let mut rest = self.answering.windows().cut_all(questions).peekable();
        while rest.peek().is_some() {
            let (mut group, mut windows) = (Vec::new(), Vec::new());
            while windows.len() < self.encoder.batch_size
                && let Some((question, own)) = rest.next().transpose()?
            {
                group.push((question, windows.len()..windows.len() + own.len()));
                windows.extend(own);
            }
            let longest = group.iter().map(|(own, _)| own.context().len()).max().unwrap_or(0);
            let logits = self.logits(&windows, longest)?;
            for (question, own) in group {
                let (windows, logits) = (&windows[own.clone()], &logits[own]);
                receive(
                    &question,
                    self.answering.answerer().decode(question.context(), windows, logits)?,
                )?;
            }
        }
        Ok(())
    }

    /// For each window, the two logits of each token.
    fn logits(&self, windows: &[Window], context_bytes: usize) -> Result<Vec<Vec<[f32; 2]>>> {
        // A token has an id, a place and two logits, in vectors that may be half empty.
        let tokens: usize = windows.iter().map(|window| window.context().end).sum();
        self.encoder.make_room(context_bytes, 40 * tokens)?;
        let mut all = Vec::new();
        for windows in windows.chunks(self.encoder.batch_size) {
            let examples = Vec::from_iter(windows.iter().map(Window::example));
            let lengths = Vec::from_iter(examples.iter().map(|example| example.tokens()));
            let logits = self.encoder.predictor.predict_examples(examples)?.to_vec()?;
            let mut logits = logits.as_chunks().0.iter().copied();
            all.extend(lengths.into_iter().map(|length| logits.by_ref().take(length).collect()));
        }
        Ok(all)
    }
}

/// Predicts the logits themselves, since windows are compared by them.
struct Logits;

impl Task<BertForQuestionAnswering> for Logits {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        Task::<BertForQuestionAnswering>::target_count(&SpanExtraction::new(), batch)
    }

    fn score(&self, model: &BertForQuestionAnswering, batch: &Batch) -> Result<Score> {
        SpanExtraction::new().score(model, batch)
    }

    fn predict(&self, model: &BertForQuestionAnswering, batch: &Batch) -> Result<Tensor> {
        model.run(&batch.input_tensors()?)
    }
}
